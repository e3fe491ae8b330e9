/** Tests the rule editor: diagnostics, completion, backtests and versions. */

import type { Page } from "@playwright/test";

import { button, expect, minutesWithPeaks, rows, RULES, test } from "./fixtures";

const editor = (page: Page) => page.getByRole("textbox", { name: "Rules" });

/**
 * Replaces the editor's text by keyboard. Playwright's `fill` is unreliable here: it selects the
 * text in the DOM, and the editor may reset that selection while it loads.
 */
async function replaceRules(page: Page, text: string) {
  await editor(page).press("ControlOrMeta+a");
  await page.keyboard.insertText(text);
}

test("a faulty rule is shown in place, and can be deployed only once it is mended", async ({
  page,
  portent,
}) => {
  await portent.start();
  await page.goto(`${portent.url}/#/rules`);
  await button(page, "New rule set").click();
  await page.keyboard.type("plant\n");
  // The non-ASCII comment makes the error's byte offset differ from its offset in the editor.
  const valid = `// Växjö 🚚\n${RULES}`;
  await replaceRules(page, valid.replace("Sensor(sensorValue", "Sensor(sensorValu"));

  await expect(page.locator(".cm-lintRange-error")).toHaveText("sensorValu");
  await expect(page.locator(".token-keyword").first()).toHaveText("create");
  const fault = page.getByRole("list", { name: "Errors and warnings" }).getByRole("button");
  await expect(fault).toHaveText(/error on line 6: .*sensorValu/);
  await expect(button(page, "Deploy…")).toBeDisabled();

  await page.reload();
  await fault.click();
  await page.keyboard.press("Control+ArrowRight");
  await page.keyboard.type("e");
  await expect(page.getByText("No errors. 1 rule.")).toBeVisible();
  await expect(page.locator(".cm-lintRange-error")).toHaveCount(0);
  await button(page, "Deploy…").click();
  await expect(rows(page, "Effects")).toHaveText(["hotis new"]);
  await button(page, "Deploy").click();
  await expect(page.getByText("Version 1 is in effect.")).toBeVisible();
  expect(await portent.command("rules", "show", "plant")).toContain(valid);
});

test("the editor completes the language's words and the draft's own", async ({ page, portent }) => {
  await portent.start();
  await portent.apply(RULES);
  await page.goto(`${portent.url}/#/rules`);
  await expect(page.getByText("No errors.")).toBeVisible();
  await editor(page).press("Control+End");
  for (const [typed, offered] of [
    ["select sensorV", "sensorValue"],
    [" from Sens", "Sensor"],
    ["#length_b", "length_batch"],
  ]) {
    await page.keyboard.type(typed);
    await page
      .getByRole("option")
      .filter({ has: page.getByText(offered, { exact: true }) })
      .click();
  }
  await expect(editor(page)).toContainText("select sensorValue from Sensor#length_batch");
});

test("an edit is backtested, deployed, compared and rolled back", async ({ page, portent }) => {
  await portent.start("--clock", "replay");
  await portent.apply(RULES);
  const events = minutesWithPeaks("M1", [90, 60]).map((event) => JSON.stringify(event));
  await portent.command(
    "datasets",
    "upload",
    "past",
    portent.file("past.jsonl", events.join("\n")),
  );
  const labels = "start,end\n2025-03-03 07:00:20,2025-03-03 07:00:39\n";
  await portent.command("datasets", "label", "past", portent.file("labels.csv", labels));
  const dialog = page.getByRole("dialog");

  await page.goto(`${portent.url}/#/rules`);
  await replaceRules(page, RULES.replace("= 50", "= 75"));
  await button(page, "Backtest…").click();
  await button(dialog, "Run").click();
  await expect(rows(dialog, "Matches").getByRole("cell")).toHaveText(["hot", "40", "20"]);
  await expect(rows(dialog, "Scores").nth(2).getByRole("cell")).toHaveText([
    "False alarms",
    "1",
    "0",
  ]);
  await page.keyboard.press("Escape");

  await button(page, "Deploy…").click();
  await expect(dialog).toContainText("State is kept for 1 rule: hot");
  await dialog.getByLabel("Note").fill("warmer");
  await page.screenshot({ path: "test-results/screens/deploy.png" });
  await button(dialog, "Deploy").click();
  await expect(rows(page, "Versions").first()).toContainText(/2 \(present\).*warmer/);

  await button(rows(page, "Versions").first(), "Compare…").click();
  await expect(dialog.locator(".cm-deletedLine")).toContainText("= 50");
  await expect(dialog.locator(".cm-changedLine")).toContainText("= 75");
  await page.keyboard.press("Escape");

  await button(page, "Roll back…").click();
  await button(dialog, "Roll back").click();
  await expect(page.getByText("Version 3 is in effect.")).toBeVisible();
  await expect(editor(page)).toContainText("limit_celsius = 50");
});

test("a draft never replaces a version that its author has not seen", async ({ page, portent }) => {
  await portent.start();
  await portent.apply(RULES);
  await page.goto(`${portent.url}/#/rules`);
  await replaceRules(page, RULES.replace("= 50", "= 75"));
  await button(page, "Deploy…").click();
  await portent.apply(RULES.replace("= 50", "= 60"));
  await button(page, "Deploy").click();
  await expect(page.getByRole("alert")).toContainText("has changed since version 1");
  await page.keyboard.press("Escape");
  await expect(page.getByText("This draft began from version 1")).toBeVisible();
  await expect(editor(page)).toContainText("limit_celsius = 75");
});

test("a removed set can be deployed again", async ({ page, portent }) => {
  await portent.start();
  await portent.apply(RULES);
  await page.goto(`${portent.url}/#/rules?set=plant`);
  await button(page, "Remove the set…").click();
  await button(page, "Remove").click();
  await expect(page.getByText("not deployed")).toBeVisible();
  await expect(editor(page)).toHaveText("");
  await replaceRules(page, RULES);
  await button(page, "Deploy…").click();
  await button(page, "Deploy").click();
  await expect(page.getByText("Version 3 is in effect.")).toBeVisible();
});
