/** Tests the whole tuning workflow, from a false alarm to a promoted rule. */

import { button, drag, expect, minutesWithPeaks, open, rows, RULES, test } from "./fixtures";

test("a false alarm is labelled, tuned away, and stops", async ({ page, portent }) => {
  await portent.start("--clock", "replay");
  await portent.apply(RULES);
  // The peaks of 90 are real faults, and those of 60 are harmless.
  const peaks = [90, 60, 90, 60, 90, 60, 90, 60];
  await portent.send(minutesWithPeaks("M1", peaks));
  const dialog = page.getByRole("dialog");

  await test.step("see the false alarm, and mark it", async () => {
    await page.goto(`${portent.url}/#/alarms?show=all`);
    await expect(rows(page, "Alarms")).toHaveCount(8);
    const latest = rows(page, "Alarms").first();
    await expect(latest).toContainText("celsius=60");
    await button(latest, "Details").click();
    await expect(rows(dialog, "Conditions")).toContainText(["sensorValue > limit_celsius"]);
    await button(dialog, "Mark as false").click();
    await expect(button(dialog, "Mark as false")).toHaveAttribute("aria-pressed", "true");
    await page.keyboard.press("Escape");
    await expect(latest).toContainText("marked false");
  });

  await test.step("capture, and label the real faults on the plot", async () => {
    await open(page, "Label and tune");
    await button(page, "Capture…").click();
    await dialog.getByLabel("Name").fill("morning");
    await button(dialog, "Capture").click();
    await expect(rows(page, "Labels")).toHaveText([/07:07:2019 sM1hotshould not firean alarm/]);
    for (const minute of [0, 2, 4, 6]) {
      await drag(page, (minute * 60 + 17) / 479, (minute * 60 + 42) / 479);
      await dialog.getByLabel("Kind").fill("hot");
      await page.keyboard.press("Enter");
      const label = rows(page, "Labels").nth(minute / 2);
      await expect(label).toHaveText(new RegExp(`07:0${minute}:1[67]2[56] sM1hotshould fire`));
    }
    await page.screenshot({ path: "test-results/screens/labelling.png" });
  });

  await test.step("tune, compare and promote", async () => {
    await button(page, "Tune…").click();
    await button(dialog, "Start tuning").click();
    await expect(page.getByText("The tuned rule tests better")).toBeVisible();
    await expect(page.getByRole("img", { name: /^Convergence: 1.000/ })).toBeVisible();
    const falseAlarms = rows(page, "Training data").filter({ hasText: "False alarms" });
    await expect(falseAlarms.getByRole("cell")).toHaveText(["False alarms", "4", "0"]);
    await page.screenshot({ path: "test-results/screens/tuned.png" });
    await button(page, "Promote").click();
    await expect(page.getByText("Version 2 is in effect.")).toBeVisible();
  });

  await test.step("see it stop, while a real fault still alarms", async () => {
    await portent.send(minutesWithPeaks("M1", [60, 90], peaks.length));
    await page.goto(`${portent.url}/#/alarms?show=all`);
    await expect(rows(page, "Alarms").first()).toContainText("07:09:20");
    await expect(rows(page, "Alarms").nth(1)).toContainText("07:07:20");
  });
});
