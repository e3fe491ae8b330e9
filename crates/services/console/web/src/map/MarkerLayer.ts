/** Draws all of a map's markers on one canvas, as 10,000 DOM elements would be too slow. */

import L from "leaflet";

import { colour } from "@/ui/hooks";

export interface Marker {
  name: string;
  latitude: number;
  longitude: number;
  level: number | undefined;
}

/** With more markers than this in view, they are drawn as small squares without names. */
const MAX_NAMED_MARKERS = 60;
/** The radius, in pixels, of the numbered circle that marks an entity with an alarm. */
const BADGE_RADIUS = 10;
/** How near, in pixels, the pointer must be to a marker to hover over it or click it. */
const HIT_RADIUS = 14;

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
    // The highest alarm levels are painted last, and so lie on top.
    this.markers = markers.toSorted((a, b) => (a.level ?? -1) - (b.level ?? -1));
    this.repaint();
  }

  /** The marker under the pointer. A marker with an alarm wins over nearby markers without. */
  markerAt(pointer: L.Point): Marker | undefined {
    let [nearest, least]: [Marker | undefined, number] = [undefined, HIT_RADIUS];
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
    const size = map.getSize();
    const ctx = canvas.getContext("2d")!;
    L.DomUtil.setPosition(canvas, map.containerPointToLayerPoint([0, 0]));
    [canvas.width, canvas.height] = [size.x * devicePixelRatio, size.y * devicePixelRatio];
    [canvas.style.width, canvas.style.height] = [`${size.x}px`, `${size.y}px`];
    ctx.scale(devicePixelRatio, devicePixelRatio);
    ctx.font = "11px system-ui, sans-serif";
    ctx.textBaseline = "middle";
    if (this.hasGrid) paintGrid(ctx, map);

    const view = map.getBounds().pad(0.05);
    const [south, north] = [view.getSouth(), view.getNorth()];
    const [west, east] = [view.getWest(), view.getEast()];
    this.shown = this.markers
      .filter(({ latitude: y, longitude: x }) => y >= south && y <= north && x >= west && x <= east)
      .map((marker) => ({
        marker,
        point: map.latLngToContainerPoint([marker.latitude, marker.longitude]),
      }));
    this.paintMarkers(ctx);
  }

  /**
   * Paints the markers' names, highest alarm level first. Skips a name that would overlap a marker
   * or a name that is already painted.
   */
  private paintNames(ctx: CanvasRenderingContext2D): void {
    const box = ({ x, y }: L.Point, from: number, to: number): L.Bounds =>
      L.bounds([x + from, y - 7], [x + to, y + 7]);
    const taken = this.shown.map(({ point }) => box(point, -BADGE_RADIUS, BADGE_RADIUS));
    ctx.fillStyle = colour("text");
    for (const { marker, point } of this.shown.toReversed()) {
      const name = marker.name.slice(0, 24);
      const [near, far] = [BADGE_RADIUS + 3, BADGE_RADIUS + 3 + ctx.measureText(name).width];
      const free = [box(point, near, far), box(point, -far, -near)].find((side) =>
        taken.every((other) => !other.overlaps(side)),
      );
      if (!free) continue;
      taken.push(free);
      ctx.fillText(name, free.min!.x, point.y);
    }
  }

  private paintMarkers(ctx: CanvasRenderingContext2D): void {
    const areFew = this.shown.length <= MAX_NAMED_MARKERS;
    if (areFew) this.paintNames(ctx);
    ctx.fillStyle = colour("healthy");
    for (const { marker, point } of this.shown) {
      if (marker.level !== undefined) break;
      if (areFew) fillCircle(ctx, point, 5);
      else ctx.fillRect(point.x - 2, point.y - 2, 4, 4);
    }
    const badges = new Map<number, HTMLCanvasElement>();
    const size = 2 * BADGE_RADIUS + 2;
    for (const { marker, point } of this.shown) {
      if (marker.level === undefined) continue;
      const image = badges.get(marker.level) ?? badge(marker.level, size);
      badges.set(marker.level, image);
      ctx.drawImage(image, point.x - size / 2, point.y - size / 2, size, size);
    }
  }
}

function fillCircle(ctx: CanvasRenderingContext2D, centre: L.Point, radius: number): void {
  ctx.beginPath();
  ctx.arc(centre.x, centre.y, radius, 0, 2 * Math.PI);
  ctx.fill();
}

/** Draws the marker for an alarm level, a coloured circle with its digit, `size` pixels wide. */
function badge(level: number, size: number): HTMLCanvasElement {
  const canvas = document.createElement("canvas");
  canvas.width = canvas.height = size * devicePixelRatio;
  const ctx = canvas.getContext("2d")!;
  const centre = L.point(size / 2, size / 2);
  ctx.scale(devicePixelRatio, devicePixelRatio);
  ctx.fillStyle = colour("surface");
  fillCircle(ctx, centre, size / 2);
  ctx.fillStyle = colour(`level-${level}`);
  fillCircle(ctx, centre, BADGE_RADIUS);
  ctx.fillStyle = colour(`on-level-${level}`);
  ctx.font = "bold 12px system-ui, sans-serif";
  [ctx.textAlign, ctx.textBaseline] = ["center", "middle"];
  ctx.fillText(String(level), centre.x, centre.y + 1);
  return canvas;
}

/** Paints lines of latitude and longitude, for a map that has no tiles. */
function paintGrid(ctx: CanvasRenderingContext2D, map: L.Map): void {
  const [view, size] = [map.getBounds(), map.getSize()];
  const [line, text] = [colour("line"), colour("muted")];
  const lines = (from: number, to: number, pixels: number): number[] => {
    const rough = ((to - from) * 120) / pixels;
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = power * ([1, 2, 5].find((it) => it * power >= rough) ?? 10);
    const [first, length] = [Math.ceil(from / step), Math.ceil((to - from) / step)];
    return Array.from({ length }, (_, index) => Number(((first + index) * step).toFixed(6)));
  };
  for (const longitude of lines(view.getWest(), view.getEast(), size.x)) {
    const { x } = map.latLngToContainerPoint([0, longitude]);
    ctx.fillStyle = line;
    ctx.fillRect(x, 0, 1, size.y);
    ctx.fillStyle = text;
    ctx.fillText(`${Math.abs(longitude)}°${longitude < 0 ? "W" : "E"}`, x + 4, 10);
  }
  for (const latitude of lines(view.getSouth(), view.getNorth(), size.y)) {
    const { y } = map.latLngToContainerPoint([latitude, 0]);
    ctx.fillStyle = line;
    ctx.fillRect(0, y, size.x, 1);
    ctx.fillStyle = text;
    ctx.fillText(`${Math.abs(latitude)}°${latitude < 0 ? "S" : "N"}`, 4, y - 8);
  }
}
