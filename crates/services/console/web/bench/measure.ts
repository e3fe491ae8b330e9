import type { Page } from "@playwright/test";

/** Prints a figure's median, 95th percentile and worst. */
export function report(name: string, millis: number[]): void {
  const sorted = millis.toSorted((a, b) => a - b);
  const at = (share: number) => sorted[Math.ceil(share * sorted.length) - 1].toFixed(0);
  const spread = `median ${at(0.5)}, p95 ${at(0.95)}, worst ${at(1)} ms of ${sorted.length}`;
  console.log(`${name}: ${sorted.length === 1 ? `${at(1)} ms` : spread}`);
}

export async function timed(work: () => Promise<unknown>): Promise<number> {
  const started = performance.now();
  await work();
  return performance.now() - started;
}

/** Ends after the frame that follows whatever the page has been given to do. */
export function painted(page: Page): Promise<void> {
  return page.evaluate(
    () => new Promise<void>((done) => requestAnimationFrame(() => setTimeout(done))),
  );
}

/** The times between frames, while some work is done. */
export async function frames(page: Page, work: () => Promise<unknown>): Promise<number[]> {
  const recording = await page.evaluateHandle(() => {
    const own = { times: [] as number[], isOn: true };
    const note = () => own.isOn && own.times.push(performance.now()) && requestAnimationFrame(note);
    requestAnimationFrame(note);
    return own;
  });
  await work();
  const times = await recording.evaluate((own) => ((own.isOn = false), own.times));
  return times.slice(1).map((time, index) => time - times[index]);
}
