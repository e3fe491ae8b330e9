/** Measures the page's latency and frame times, for docs/performance.md. */

import type { Page } from "@playwright/test";

import { button, drag, expect, open, reading, RULES, test } from "../tests/fixtures";
import { startDemo } from "../tests/servers";
import { frames, painted, report, timed } from "./measure";

/** The test rules, with an alarm that stays raised for the whole run. */
const LASTING_RULES = RULES.replace("5 sec", "1 hour");

/** Waits until an element has `text`. It checks on every frame, more often than `expect` does. */
function waitForText(page: Page, selector: string, text: string) {
  const has = ([selector, text]: string[]) =>
    document.querySelector(selector)?.textContent?.includes(text);
  return page.waitForFunction(has, [selector, text]);
}

test("from a reading to the page", async ({ page, portent }) => {
  await portent.start();
  await portent.apply(LASTING_RULES);
  const [onEntity, onFleet]: number[][] = [[], []];
  const send = async (name: string, value: number, selector: string, text: string) => {
    // Vary the delay, so that readings arrive at every phase of the page's polling.
    await page.waitForTimeout((value * 137) % 500);
    const sent = () => portent.send([reading(name, value)]);
    return timed(() => Promise.all([sent(), waitForText(page, selector, text)]));
  };
  await page.goto(`${portent.url}/#/entity?name=M0`);
  await expect(page.getByText("No readings are stored")).toBeVisible();
  for (let value = 700; value < 750; value++) {
    onEntity.push(await send("M0", value, "li[aria-label=AA01]", `${value}`));
  }
  await open(page, "Fleet");
  for (let count = 1; count <= 50; count++) {
    onFleet.push(await send(`M${count}`, 100 + count, "main", `${count + 1} in alarm`));
  }
  report("a reading, to its value on the entity's page", onEntity);
  report("a reading, to its alarm on the fleet's page", onFleet);
});

test("a plot of a million points", async ({ page, portent }) => {
  await portent.start("--clock", "replay");
  const wave = (at: number) => Math.round(500 + 300 * Math.sin(at / 5e4) + ((at * at) % 101));
  for (let first = 0; first < 1e6; first += 25_000) {
    const times = Array.from({ length: 25_000 }, (_, index) => first + index);
    await portent.send(times.map((at) => reading("M1", wave(at), at)));
  }
  const plot = page.getByRole("img", { name: /^Plot of .*1,000,000 points/ });
  const load = async () => {
    await page.goto(`${portent.url}/#/entity?name=M1`);
    await plot.waitFor({ timeout: 120_000 });
  };
  report("loading a million points", [await timed(load)]);

  const responses: number[] = [];
  for (let round = 0; round < 10; round++) {
    for (const name of ["All", "Zoom in", "Earlier", "Zoom out"]) {
      await button(page, name).focus();
      responses.push(await timed(() => page.keyboard.press("Enter").then(() => painted(page))));
    }
  }
  report("from a key that zooms or pans, to the next frame", responses);
  await button(page, "All").click();
  const drags = async () => {
    for (let round = 0; round < 20; round++) await drag(page, 0.01, 0.99);
  };
  report("between frames, while dragging to zoom", await frames(page, drags));
  await page.screenshot({ path: "test-results/screens/million.png" });
});

test("a fleet of 10,000", async ({ page, portent }) => {
  await portent.start();
  await portent.apply(LASTING_RULES);
  const fleet = (second: number) =>
    Array.from({ length: 10_000 }, (_, index) => ({
      ...reading(`M${index}`, second === 0 && index % 50 === 0 ? 90 : 20),
      latitude: 57 + Math.sin(index * index) + second / 500,
      longitude: 12 + 2 * Math.sin(index * 7),
    }));
  await portent.send(fleet(0));
  await page.goto(portent.url);
  await expect(page.getByText("10,000 entities, 200 in alarm")).toBeVisible();

  let isDriving = true;
  const driving = (async () => {
    for (let second = 1; isDriving; second++) {
      await Promise.all([portent.send(fleet(second)), page.waitForTimeout(1000)]);
    }
  })();
  const pan = async () => {
    await page.getByRole("application").hover();
    await page.mouse.down();
    for (let step = 0; step < 600; step++) {
      await page.mouse.move(880 + 80 * Math.sin(step / 20), 430 + 80 * Math.cos(step / 20));
    }
    await page.mouse.up();
  };
  report("between frames, while panning the map", await frames(page, pan));
  const scroll = async () => {
    await page.getByRole("list", { name: "Entities" }).getByRole("link").first().hover();
    for (let step = 0; step < 300; step++) await page.mouse.wheel(0, 100);
  };
  report("between frames, while scrolling the list", await frames(page, scroll));
  await page.screenshot({ path: "test-results/screens/ten-thousand.png" });
  isDriving = false;
  await driving;
});

test("from starting the demo to an alarm and a forecast", async ({ page }) => {
  const started = performance.now();
  const [demo, url] = await startDemo();
  try {
    await page.goto(url);
    await page.getByRole("application").waitFor();
    await page.getByRole("link", { name: /alarms? raised/ }).waitFor();
    await page.getByRole("link", { name: /^Forecast:/ }).waitFor();
    report("the demo's map, first alarm and first forecast", [performance.now() - started]);
  } finally {
    await demo.kill();
  }
});
