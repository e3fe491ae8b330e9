/** Tests `Track` against a plain sort, on random input. */

import { expect, test } from "@playwright/test";

import { Track } from "../src/plot/Track";

test("a track equals a plain sort of its points, however they come and go", () => {
  let seed = 1;
  const random = (below: number) => (seed = (seed * 48271) % 2147483647) % below;
  const track = new Track({ type: "T", sensor: "", field: "v" });
  let plain: number[][] = [];
  for (let step = 0; step < 400; step++) {
    const lateness = () => (random(10) === 0 ? random(500) : 0);
    const news = Array.from({ length: random(6) }, (_, at) => [
      step * 5 + at - lateness(),
      random(99),
    ]);
    track.add({ timesMs: news.map(([time]) => time), values: news.map(([, value]) => value) });
    plain = [...plain, ...news].sort(([a], [b]) => a - b);
    if (random(5) === 0) {
      const voided = step * 5 - random(20);
      track.remove(voided);
      plain = plain.filter(([time]) => time !== voided);
    }
    if (random(50) === 0) {
      track.dropOlderHalf();
      plain = plain.slice(plain.length >> 1);
    }
    if (random(3) > 0) continue;
    const [times, values] = track.points();
    expect(Array.from(times, (time, at) => [time, values[at]])).toEqual(plain);
  }
});
