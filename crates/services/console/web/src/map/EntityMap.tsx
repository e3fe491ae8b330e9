import L from "leaflet";
import { type ReactNode, useEffect, useRef } from "react";

import { useOverview } from "@/api/overview";
import { go } from "@/route";
import { useIsDark } from "@/ui/hooks";

import { type Marker, MarkerLayer } from "./MarkerLayer";

interface EntityMapProps {
  markers: Marker[];
  /** The map moves to show every marker whenever this changes. */
  subject: string;
  /** Whether it also moves when the first marker leaves it. */
  follows?: boolean;
}

interface Drawn {
  map: L.Map;
  layer: MarkerLayer;
  subject?: string;
}

export function EntityMap({ markers, subject, follows }: EntityMapProps): ReactNode {
  const element = useRef<HTMLDivElement>(null);
  const drawn = useRef<Drawn>(null);
  const tiles = useOverview((it) => it.mapTiles) ?? "";
  const attribution = useOverview((it) => it.mapAttribution) ?? "";
  const isDark = useIsDark();

  useEffect(() => {
    const own = draw(element.current!, tiles);
    const resizes = new ResizeObserver(() => own.map.invalidateSize());
    resizes.observe(own.map.getContainer());
    drawn.current = own;
    return () => {
      resizes.disconnect();
      own.map.remove();
    };
  }, [tiles]);

  useEffect(() => {
    const own = drawn.current!;
    own.layer.show(markers);
    const [first] = markers;
    if (!first) return;
    if (own.subject !== subject) fit(own.map, markers);
    else if (follows) own.map.panInside([first.latitude, first.longitude], { padding: [40, 40] });
    own.subject = subject;
  }, [markers, subject, follows, tiles, isDark]);

  return (
    <div className="map">
      <div ref={element} role="application" aria-label="Map. The arrow keys move it." />
      <button onClick={() => fit(drawn.current!.map, markers)}>Fit</button>
      {attribution && <small>{attribution}</small>}
    </div>
  );
}

function fit(map: L.Map, markers: Marker[]): void {
  if (markers.length === 0) return;
  const bounds = L.latLngBounds(markers.map((it) => [it.latitude, it.longitude]));
  map.fitBounds(bounds, { padding: [56, 40], maxZoom: 14, animate: false });
}

function draw(element: HTMLElement, tiles: string): Drawn {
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
    const marker = layer.at(containerPoint);
    element.title = marker?.name ?? "";
    element.style.cursor = marker ? "pointer" : "";
  });
  map.on("click", ({ containerPoint }) => {
    const marker = layer.at(containerPoint);
    if (marker) go("entity", { name: marker.name });
  });
  return { map, layer };
}
