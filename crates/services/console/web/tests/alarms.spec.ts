/** Tests the alarms page: keyboard use, filters and the export. */

import { readFileSync } from "node:fs";

import type { Locator, Page } from "@playwright/test";
import Papa from "papaparse";

import { button, expect, open, reading, rows, RULES, test } from "./fixtures";

/** The test rules, with an alarm that stays raised for the whole test. */
const LASTING_RULES = RULES.replace("5 sec", "1 hour");

/** Clicks "Export as CSV", and returns the rows of the downloaded file. */
async function exported(page: Page) {
  const download = page.waitForEvent("download");
  await button(page, "Export as CSV").click();
  const text = readFileSync(await (await download).path(), "utf8");
  return Papa.parse<Record<string, string>>(text, { header: true, skipEmptyLines: true }).data;
}

async function tabTo(page: Page, target: Locator) {
  await expect(target).toBeVisible();
  for (let presses = 0; presses < 80; presses++) {
    if (await target.evaluate((it) => it === document.activeElement)) return;
    await page.keyboard.press("Tab");
  }
  throw new Error(`the Tab key does not reach ${target}`);
}

test("an alarm is found, shelved and acknowledged by keyboard alone", async ({ page, portent }) => {
  await portent.start();
  await portent.apply(LASTING_RULES);
  await portent.send([reading("M1", 20), reading("M2", 90)]);
  await page.goto(portent.url);
  const press = async (target: Locator) => {
    await tabTo(page, target);
    await page.keyboard.press("Enter");
  };

  const worst = page.getByRole("list", { name: "Entities" }).getByRole("link").first();
  await expect(worst).toHaveAccessibleName(/^Level 4 M2 hot/);
  await expect(page).toHaveTitle("(1) Fleet · Portent");
  await press(worst);
  await expect(page.getByRole("listitem", { name: "AA01" }).getByRole("img")).toHaveText("4");
  await press(button(page, "Details"));

  const dialog = page.getByRole("dialog");
  await tabTo(page, dialog.getByLabel("Your name"));
  await page.keyboard.type("night shift");
  await tabTo(page, dialog.getByLabel("Note"));
  await page.keyboard.type("fan is ordered");
  await press(button(dialog, "Shelve"));
  await expect(rows(dialog, "Audit trail").first()).toContainText(
    "shelvednight shiftfan is ordered",
  );
  await page.screenshot({ path: "test-results/screens/alarm.png" });
  await press(button(dialog, "Unshelve"));
  await press(button(dialog, "Acknowledge"));
  await expect(rows(dialog, "Audit trail")).toContainText([
    "acknowledged",
    "unshelved",
    "shelved",
    "raised",
  ]);
  await page.keyboard.press("Escape");
  await expect(button(page, "Details")).toBeFocused();
  await expect(page).toHaveTitle("Entity · Portent");
});

test("filters apply to the list, and the export has more than its first page", async ({
  page,
  portent,
}) => {
  await portent.start("--clock", "replay");
  await portent.apply(LASTING_RULES);
  await portent.send(Array.from({ length: 1100 }, (_, index) => reading(`M${index}`, 90, index)));
  await page.goto(`${portent.url}/#/alarms`);
  await expect(page).toHaveTitle(/^\(1100\)/);
  await expect(rows(page, "Alarms")).toHaveCount(100);
  await button(page, "Show older").click();
  await expect(rows(page, "Alarms")).toHaveCount(200);
  expect(new Set((await exported(page)).map((row) => row.entity)).size).toBe(1100);

  await page.getByLabel("From").fill("2025-03-03T07:01");
  await page.getByLabel("To", { exact: true }).fill("2025-03-03T07:02");
  await expect(rows(page, "Alarms")).toHaveCount(60);
  await page.getByLabel("Entity").fill("M77");
  await expect(rows(page, "Alarms")).toHaveCount(1);
  expect(await exported(page)).toMatchObject([
    { raised: "2025-03-03T07:01:17.000Z", level: "4", entity: "M77", state: "raised" },
  ]);
  await page.getByLabel("Least level").selectOption("5");
  await expect(page.getByText("No alarm fits the filter")).toBeVisible();
});

test("markup stays text on the page, and formulas stay text in the export", async ({
  page,
  portent,
}) => {
  const markup = `<img src=x class="injected">&amp;#?%41/`;
  const formulas = ["=1+1", "+SUM(A1)", "-2+3", "@A1", '=A1,"x"\n=B2', " =2"];
  await portent.start();
  await portent.apply(LASTING_RULES);
  await portent.command(
    "catalog",
    "apply",
    portent.file("catalog.toml", "version = 1\n[entities.M1]\n"),
  );
  const place = { latitude: 57.7, longitude: 11.9 };
  await portent.send(
    [markup, ...formulas].map((name) => ({ ...reading(name, 90), mac: name, ...place })),
  );
  await portent.post(markup);

  const injected = page.locator(".injected");
  await page.goto(portent.url);
  await page.getByRole("link", { name: markup }).click();
  await expect(page.getByRole("heading", { level: 1 })).toHaveText(markup);
  await expect(page.getByRole("listitem", { name: markup })).toContainText("90");
  await expect(page.locator(".plot figcaption").first()).toContainText(markup);
  await button(page, "Details").click();
  await expect(rows(page, "Readings")).toContainText([markup]);
  await expect(injected).toHaveCount(0);
  await page.keyboard.press("Escape");

  await open(page, "System");
  await expect(rows(page, "Unknown devices").filter({ hasText: markup })).toHaveCount(1);
  await expect(rows(page, "Dead letters")).toContainText([markup]);
  await expect(injected).toHaveCount(0);

  await open(page, "Alarms");
  await expect(rows(page, "Alarms")).toHaveCount(1 + formulas.length);
  const entities = (await exported(page)).map((row) => row.entity);
  expect(entities.sort()).toEqual([markup, ...formulas.map((it) => `'${it}`)].sort());
});
