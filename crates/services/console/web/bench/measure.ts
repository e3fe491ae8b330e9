/** Timing helpers for the page's benchmarks. */

import type { Page } from "@playwright/test";

/** Prints the median, 95th percentile and maximum of some durations, under `name`. */
export function report(name: string, millis: number[]): void {
  const sorted = millis.toSorted((a, b) => a - b);
  const at = (quantile: number) => sorted[Math.ceil(quantile * sorted.length) - 1].toFixed(0);
  const spread = `median ${at(0.5)}, p95 ${at(0.95)}, worst ${at(1)} ms of ${sorted.length}`;
  console.log(`${name}: ${sorted.length === 1 ? `${at(1)} ms` : spread}`);
}

/** Runs `work`, and returns how many milliseconds it took. */
export async function timed(work: () => Promise<unknown>): Promise<number> {
  const started = performance.now();
  await work();
  return performance.now() - started;
}

/** Resolves once the browser has painted its next frame. */
export function painted(page: Page): Promise<void> {
  return page.evaluate(
    () => new Promise<void>((done) => requestAnimationFrame(() => setTimeout(done))),
  );
}

/** Runs `work`, and returns the milliseconds between the frames that were painted meanwhile. */
export async function frames(page: Page, work: () => Promise<unknown>): Promise<number[]> {
  const recording = await page.evaluateHandle(() => {
    const state = { times: [] as number[], isOn: true };
    const note = () =>
      state.isOn && state.times.push(performance.now()) && requestAnimationFrame(note);
    requestAnimationFrame(note);
    return state;
  });
  await work();
  const times = await recording.evaluate((state) => ((state.isOn = false), state.times));
  return times.slice(1).map((time, index) => time - times[index]);
}
