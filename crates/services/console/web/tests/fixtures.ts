/** The fixtures and helpers that the page's tests share. */

import { test as base, expect, type Locator, type Page } from "@playwright/test";

import { Installation } from "./servers";

export { expect };

/** Playwright's `test`, with the fixture `portent`: a new installation that is not yet started. */
export const test = base.extend<{ portent: Installation }>({
  // Every test also checks that the page throws nothing, and stays within its security policy.
  page: async ({ page }, use) => {
    const errors: string[] = [];
    page.on("pageerror", (error) => errors.push(String(error.stack)));
    page.on("console", (line) => /Security Policy/.test(line.text()) && errors.push(line.text()));
    await use(page);
    expect(errors).toEqual([]);
  },
  // eslint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from the pattern
  portent: async ({}, use, info) => {
    const portent = new Installation();
    await use(portent);
    if (info.status !== "passed")
      console.log(portent.services?.output.replace(/.*"INFO".*\n/g, ""));
    await portent.stop();
  },
});

export const RULES = `create schema Sensor(vehicle string, mac string, sensorValue double);
@tune(min=30, max=120) create constant variable double limit_celsius = 50;

@name('hot') @alarm(level=4, off_delay='5 sec')
select vehicle, mac, sensorValue as celsius from Sensor(sensorValue > limit_celsius);
`;

/** The time from which test readings are dated, in epoch milliseconds. */
export const START = Date.parse("2025-03-03T07:00:00Z");

/** A reading dated `second` seconds after START. Without `second`, it has no time of its own. */
export function reading(vehicle: string, sensorValue: number, second?: number) {
  const time = second === undefined ? undefined : START + second * 1000;
  return { type: "Sensor", time, vehicle, mac: "AA01", sensorValue };
}

/**
 * Readings once per second, one minute for each of `peaks`, from `first` minutes after START. The
 * value is the peak from second 20 to second 39, and otherwise 20.
 */
export function minutesWithPeaks(vehicle: string, peaks: number[], first = 0) {
  return Array.from({ length: peaks.length * 60 }, (_, second) => {
    const isPeak = second % 60 >= 20 && second % 60 < 40;
    return reading(vehicle, isPeak ? peaks[Math.floor(second / 60)] : 20, first * 60 + second);
  });
}

/** The body rows of the table with this accessible name. */
export function rows(page: Page | Locator, table: string): Locator {
  return page.getByRole("table", { name: table, exact: true }).locator("tbody tr");
}

export function button(page: Page | Locator, name: string): Locator {
  return page.getByRole("button", { name, exact: true });
}

/** Opens a page by clicking its name in the menu. */
export async function open(page: Page, name: string): Promise<void> {
  await page.getByRole("navigation", { name: "Pages" }).getByRole("link", { name }).click();
}

/** Drags the mouse across the first plot, between two fractions of its width. */
export async function drag(page: Page, from: number, to: number): Promise<void> {
  const plot = page.locator(".plot .u-over").first();
  await plot.scrollIntoViewIfNeeded();
  const { x, y, width, height } = (await plot.boundingBox())!;
  await page.mouse.move(x + from * width, y + height / 2);
  await page.mouse.down();
  await page.mouse.move(x + to * width, y + height / 2, { steps: 3 });
  await page.mouse.up();
}
