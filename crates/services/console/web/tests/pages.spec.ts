/** Tests what must hold on every page, and leaves screenshots in test-results/screens. */

import AxeBuilder from "@axe-core/playwright";
import type { Page } from "@playwright/test";

import { button, expect, open, rows, test } from "./fixtures";
import { startDemo } from "./servers";

/** Each page's route, and the text that it shows in an empty installation. */
const PAGES = {
  fleet: "Nothing has been heard yet",
  "entity?name=TRK-00001": "No readings are stored",
  alarms: "No alarm is open",
  forecasts: "No rule has a scorecard yet",
  rules: "No rules are deployed",
  tune: "There are no data sets",
  system: "No input has been rejected",
};

const SCREENS = { laptop: { width: 1366, height: 768 }, tablet: { width: 820, height: 1180 } };

/** Saves a screenshot named after the route and `look`, such as "empty" or "laptop-dark". */
function screenshot(page: Page, route: string, look: string) {
  return page.screenshot({ path: `test-results/screens/${route.split("?")[0]}-${look}.png` });
}

test("every page has a loading, an error and an empty state", async ({ page, portent }) => {
  await portent.start();
  for (const [route, empty] of Object.entries(PAGES)) {
    let fail = () => {};
    const failing = new Promise<void>((resolve) => (fail = resolve));
    await page.goto("about:blank");
    await page.route("**/portent.*/*", (call) => failing.then(() => call.abort()));
    await page.goto(`${portent.url}/#/${route}`);
    await expect(page.getByText("Loading…").first()).toBeVisible();
    await screenshot(page, route, "loading");
    fail();
    await expect(page.getByText("This could not be loaded").first()).toBeVisible();
    await screenshot(page, route, "error");
    await page.unrouteAll({ behavior: "wait" });
    await expect(page.getByText(empty)).toBeVisible();
    await expect(page.getByRole("alert")).toHaveCount(0);
    await screenshot(page, route, "empty");
  }
});

test("a page under a host name is served only if the name was given", async ({ page, portent }) => {
  await portent.start();
  // Browsers resolve every name under localhost to this machine.
  const url = portent.url.replace("127.0.0.1", "plant.localhost");
  await page.goto(url);
  await expect(page.getByRole("alert").first()).toContainText(`--page-url ${url}`);
  await portent.services!.kill();
  await portent.startServices("--page-url", url);
  await expect(page.getByText(PAGES.fleet)).toBeVisible();
});

test.describe("the demo", () => {
  let [demo, url]: Partial<Awaited<ReturnType<typeof startDemo>>> = [];
  test.beforeAll(async () => ([demo, url] = await startDemo()));
  test.afterAll(() => demo?.kill());

  test("has forecasts, and its buttons cause alarms", async ({ page }) => {
    await page.goto(url!);
    await page.getByRole("link", { name: /^Forecast: driver_present/ }).click();
    await expect(rows(page, "Predictions").first()).toContainText("driver_present");
    await expect(rows(page, "Forecasts").first()).toContainText("driver_present");
    for (const [name, rule] of [
      ["Start a theft", "fuel_theft"],
      ["Start a rough road", "rough_road"],
    ]) {
      await open(page, "Fleet");
      await button(page, name).click();
      await page.getByRole("status").getByRole("link").click();
      await expect(rows(page, "Alarms").filter({ hasText: rule }).first()).toContainText("raised");
    }
  });

  test("has pages that are accessible, fit the screen, and load nothing from elsewhere", async ({
    page,
  }) => {
    test.slow();
    const origins = new Set<string>();
    page.on("request", (request) => origins.add(new URL(request.url()).origin));
    await page.goto(`${url}/#/tune`);
    await button(page, "Capture…").click();
    await page.keyboard.type("morning\n");
    await expect(page.locator(".plot").first()).toBeVisible();
    await page.goto(`${url}/#/forecasts`);
    await expect(page.getByRole("img", { name: /^Calibration plot/ })).toBeVisible({
      timeout: 60_000,
    });

    for (const route of Object.keys(PAGES)) {
      await page.goto(`${url}/#/${route}`);
      await expect(page.getByText(/Loading…|Checking…/)).toHaveCount(0);
      for (const [screen, size] of Object.entries(SCREENS)) {
        for (const colorScheme of ["light", "dark"] as const) {
          await page.setViewportSize(size);
          await page.emulateMedia({ colorScheme });
          const { violations } = await new AxeBuilder({ page }).analyze();
          const errors = violations.flatMap(({ id, nodes }) =>
            nodes.map((it) => `${id}: ${it.html}`),
          );
          expect.soft(errors, `${route}, ${screen}, ${colorScheme}`).toEqual([]);
          const overflow = await page
            .locator("main")
            .evaluate((it) => it.scrollWidth - it.clientWidth);
          expect.soft(overflow, `${route}, ${screen}`).toBe(0);
          await screenshot(page, route, `${screen}-${colorScheme}`);
        }
      }
    }
    expect([...origins]).toEqual([url]);
  });
});
