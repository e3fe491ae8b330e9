/** Every entity on one canvas. Ten thousand elements would make the map crawl. */

import L from "leaflet";

import { colour } from "@/ui/hooks";

export interface Marker {
  name: string;
  latitude: number;
  longitude: number;
  level: number | undefined;
}

/** With more than this in view, names and outlines would only be clutter. */
const FEW = 60;
const BADGE_RADIUS = 10;
const REACH = 14;

export class MarkerLayer {
  private readonly canvas = L.DomUtil.create("canvas", "markers");
  private markers: Marker[] = [];
  private shown: { marker: Marker; point: L.Point }[] = [];
  private frame = 0;

  constructor(
    private readonly map: L.Map,
    private readonly hasGrid: boolean,
  ) {
    map.getPanes().overlayPane.append(this.canvas);
    map.on("move zoom resize", () => this.repaint());
    map.on("unload", () => cancelAnimationFrame(this.frame));
  }

  show(markers: Marker[]): void {
    // The worst are painted last, and so lie on top.
    this.markers = markers.toSorted((a, b) => (a.level ?? -1) - (b.level ?? -1));
    this.repaint();
  }

  /** The marker under the pointer. An alarm wins over the healthy ones around it. */
  at(pointer: L.Point): Marker | undefined {
    let [nearest, least]: [Marker | undefined, number] = [undefined, REACH];
    for (const { marker, point } of this.shown) {
      const distance = point.distanceTo(pointer) - (marker.level === undefined ? 0 : BADGE_RADIUS);
      if (distance <= least) [nearest, least] = [marker, distance];
    }
    return nearest;
  }

  private repaint(): void {
    this.frame ||= requestAnimationFrame(() => {
      this.frame = 0;
      this.paint();
    });
  }

  private paint(): void {
    const { map, canvas } = this;
    const [size, pen] = [map.getSize(), canvas.getContext("2d")!];
    L.DomUtil.setPosition(canvas, map.containerPointToLayerPoint([0, 0]));
    [canvas.width, canvas.height] = [size.x * devicePixelRatio, size.y * devicePixelRatio];
    [canvas.style.width, canvas.style.height] = [`${size.x}px`, `${size.y}px`];
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px system-ui, sans-serif";
    pen.textBaseline = "middle";
    if (this.hasGrid) paintGrid(pen, map);

    const view = map.getBounds().pad(0.05);
    const [south, north, west, east] = [
      view.getSouth(),
      view.getNorth(),
      view.getWest(),
      view.getEast(),
    ];
    this.shown = this.markers
      .filter(({ latitude: y, longitude: x }) => y >= south && y <= north && x >= west && x <= east)
      .map((marker) => ({
        marker,
        point: map.latLngToContainerPoint([marker.latitude, marker.longitude]),
      }));
    this.paintMarkers(pen);
  }

  /** A name is left out if it would touch another marker, or the name of a worse one. */
  private paintNames(pen: CanvasRenderingContext2D): void {
    const box = ({ x, y }: L.Point, from: number, to: number): L.Bounds =>
      L.bounds([x + from, y - 7], [x + to, y + 7]);
    const taken = this.shown.map(({ point }) => box(point, -BADGE_RADIUS, BADGE_RADIUS));
    pen.fillStyle = colour("text");
    for (const { marker, point } of this.shown.toReversed()) {
      const name = marker.name.slice(0, 24);
      const [near, far] = [BADGE_RADIUS + 3, BADGE_RADIUS + 3 + pen.measureText(name).width];
      const free = [box(point, near, far), box(point, -far, -near)].find((side) =>
        taken.every((other) => !other.overlaps(side)),
      );
      if (!free) continue;
      taken.push(free);
      pen.fillText(name, free.min!.x, point.y);
    }
  }

  private paintMarkers(pen: CanvasRenderingContext2D): void {
    const areFew = this.shown.length <= FEW;
    if (areFew) this.paintNames(pen);
    pen.fillStyle = colour("healthy");
    for (const { marker, point } of this.shown) {
      if (marker.level !== undefined) break;
      if (areFew) disc(pen, point, 5);
      else pen.fillRect(point.x - 2, point.y - 2, 4, 4);
    }
    const badges = new Map<number, HTMLCanvasElement>();
    const size = 2 * BADGE_RADIUS + 2;
    for (const { marker, point } of this.shown) {
      if (marker.level === undefined) continue;
      const image = badges.get(marker.level) ?? badge(marker.level, size);
      badges.set(marker.level, image);
      pen.drawImage(image, point.x - size / 2, point.y - size / 2, size, size);
    }
  }
}

function disc(pen: CanvasRenderingContext2D, centre: L.Point, radius: number): void {
  pen.beginPath();
  pen.arc(centre.x, centre.y, radius, 0, 2 * Math.PI);
  pen.fill();
}

function badge(level: number, size: number): HTMLCanvasElement {
  const canvas = document.createElement("canvas");
  canvas.width = canvas.height = size * devicePixelRatio;
  const [pen, centre] = [canvas.getContext("2d")!, L.point(size / 2, size / 2)];
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.fillStyle = colour("surface");
  disc(pen, centre, size / 2);
  pen.fillStyle = colour(`level-${level}`);
  disc(pen, centre, BADGE_RADIUS);
  pen.fillStyle = colour(`on-level-${level}`);
  pen.font = "bold 12px system-ui, sans-serif";
  [pen.textAlign, pen.textBaseline] = ["center", "middle"];
  pen.fillText(String(level), centre.x, centre.y + 1);
  return canvas;
}

/** Lines of latitude and longitude, which give a map without tiles its bearings. */
function paintGrid(pen: CanvasRenderingContext2D, map: L.Map): void {
  const [view, size] = [map.getBounds(), map.getSize()];
  const [line, text] = [colour("line"), colour("quiet")];
  const lines = (from: number, to: number, pixels: number): number[] => {
    const rough = ((to - from) * 120) / pixels;
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = power * ([1, 2, 5].find((it) => it * power >= rough) ?? 10);
    const [first, length] = [Math.ceil(from / step), Math.ceil((to - from) / step)];
    return Array.from({ length }, (_, index) => Number(((first + index) * step).toFixed(6)));
  };
  for (const longitude of lines(view.getWest(), view.getEast(), size.x)) {
    const { x } = map.latLngToContainerPoint([0, longitude]);
    pen.fillStyle = line;
    pen.fillRect(x, 0, 1, size.y);
    pen.fillStyle = text;
    pen.fillText(`${Math.abs(longitude)}°${longitude < 0 ? "W" : "E"}`, x + 4, 10);
  }
  for (const latitude of lines(view.getSouth(), view.getNorth(), size.y)) {
    const { y } = map.latLngToContainerPoint([latitude, 0]);
    pen.fillStyle = line;
    pen.fillRect(0, y, size.x, 1);
    pen.fillStyle = text;
    pen.fillText(`${Math.abs(latitude)}°${latitude < 0 ? "S" : "N"}`, 4, y - 8);
  }
}
