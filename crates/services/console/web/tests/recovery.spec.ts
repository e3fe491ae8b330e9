/** Tests that the page recovers from outages, and from being hidden. */

import { expect, reading, rows, RULES, test } from "./fixtures";

for (const victim of ["services", "nats"] as const) {
  test(`the page recovers by itself after a crash of ${victim}`, async ({ page, portent }) => {
    await portent.start();
    await portent.apply(RULES);
    await portent.send([reading("M1", 21)]);
    await page.goto(`${portent.url}/#/entity?name=M1`);
    const sensor = page.getByRole("listitem", { name: "AA01" });
    await expect(sensor).toContainText("21");

    await portent[victim]!.kill();
    const banner = page.getByRole("alert").filter({ hasText: "Not connected" });
    await expect(banner).toBeVisible();
    await expect(page).toHaveTitle(/^\(offline\)/);
    await expect(sensor).toContainText("21");

    await (victim === "nats" ? portent.startNats() : portent.startServices());
    await expect(banner).toBeHidden();
    await portent.send([reading("M1", 99)]);
    await expect(sensor).toContainText("99", { timeout: 40_000 });
    await expect(rows(page, "Alarms")).toContainText(["celsius=99"]);
    await expect(page.getByRole("img", { name: /^Plot of AA01.* 2 points, hot/ })).toBeVisible();
    await expect(page.getByText("Not up to date")).toHaveCount(0);
  });
}

test("a tab that was hidden goes on where it stopped", async ({ page, portent }) => {
  const setHidden = (value: boolean) => {
    Object.defineProperty(document, "hidden", { value, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
  };
  await portent.start();
  await portent.send([reading("M1", 21), reading("M1", 22)]);
  await page.goto(`${portent.url}/#/entity?name=M1`);
  await expect(page.getByRole("img", { name: /^Plot of AA01.* 2 points/ })).toBeVisible();
  await page.evaluate(setHidden, true);
  await portent.send([reading("M1", 23)]);
  await page.evaluate(setHidden, false);
  await expect(page.getByRole("listitem", { name: "AA01" })).toContainText("23");
  await expect(page.getByRole("img", { name: /^Plot of AA01.* 3 points/ })).toBeVisible();
});
