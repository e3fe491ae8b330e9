/** The Leaflet map of entities. */

import L from "leaflet";
import { type ReactNode, useEffect, useRef } from "react";

import { useOverview } from "@/api/overview";
import { navigate } from "@/route";
import { useIsDark } from "@/ui/hooks";

import { type Marker, MarkerLayer } from "./MarkerLayer";

interface EntityMapProps {
  markers: Marker[];
  /** Identifies what is shown, such as the search text. When it changes, the map zooms to fit. */
  fitKey: string;
  /** Whether the map also pans to keep the first marker in view. */
  followsFirst?: boolean;
}

interface MapState {
  map: L.Map;
  layer: MarkerLayer;
  fitKey?: string;
}

export function EntityMap({ markers, fitKey, followsFirst }: EntityMapProps): ReactNode {
  const element = useRef<HTMLDivElement>(null);
  const mapState = useRef<MapState>(null);
  const tiles = useOverview((it) => it.mapTiles) ?? "";
  const attribution = useOverview((it) => it.mapAttribution) ?? "";
  const isDark = useIsDark();

  useEffect(() => {
    const current = createMap(element.current!, tiles);
    const resizes = new ResizeObserver(() => current.map.invalidateSize());
    resizes.observe(current.map.getContainer());
    mapState.current = current;
    return () => {
      resizes.disconnect();
      current.map.remove();
    };
  }, [tiles]);

  useEffect(() => {
    const current = mapState.current!;
    current.layer.show(markers);
    const [first] = markers;
    if (!first) return;
    if (current.fitKey !== fitKey) zoomToFit(current.map, markers);
    else if (followsFirst)
      current.map.panInside([first.latitude, first.longitude], { padding: [40, 40] });
    current.fitKey = fitKey;
  }, [markers, fitKey, followsFirst, tiles, isDark]);

  return (
    <div className="map">
      <div ref={element} role="application" aria-label="Map. The arrow keys move it." />
      <button onClick={() => zoomToFit(mapState.current!.map, markers)}>Fit</button>
      {attribution && <small>{attribution}</small>}
    </div>
  );
}

function zoomToFit(map: L.Map, markers: Marker[]): void {
  if (markers.length === 0) return;
  const bounds = L.latLngBounds(markers.map((it) => [it.latitude, it.longitude]));
  map.fitBounds(bounds, { padding: [56, 40], maxZoom: 14, animate: false });
}

function createMap(element: HTMLElement, tiles: string): MapState {
  const map = L.map(element, {
    center: [0, 0],
    zoom: 2,
    minZoom: 1,
    maxZoom: 19,
    zoomSnap: 0.25,
    zoomAnimation: false,
    zoomControl: false,
    attributionControl: false,
  });
  L.control.zoom({ position: "bottomright" }).addTo(map);
  L.control.scale({ imperial: false }).addTo(map);
  if (tiles) L.tileLayer(tiles, { maxZoom: 19 }).addTo(map);

  const layer = new MarkerLayer(map, !tiles);
  map.on("mousemove", ({ containerPoint }) => {
    const marker = layer.markerAt(containerPoint);
    element.title = marker?.name ?? "";
    element.style.cursor = marker ? "pointer" : "";
  });
  map.on("click", ({ containerPoint }) => {
    const marker = layer.markerAt(containerPoint);
    if (marker) navigate("entity", { name: marker.name });
  });
  return { map, layer };
}
