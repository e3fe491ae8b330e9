/** Tests how the page shows events that come late, or stop coming. */

import { button, expect, open, reading, rows, RULES, test } from "./fixtures";

const RULES_WITH_DOOR_ALARM = `${RULES}
create schema Door(vehicle string, open boolean);
create context Each partition by vehicle from Door;

@name('left_open') @alarm(level=3, off_delay='1 hour') context Each select d.vehicle as vehicle
from pattern [every d=Door(open) -> (timer:interval(1 sec) and not Door(not open))];
`;

test("a late event cancels a match and its alarm, and gives late ones", async ({
  page,
  portent,
}) => {
  await portent.start("--grace", "1s");
  await portent.apply(RULES_WITH_DOOR_ALARM);
  const start = Date.now();
  const door = (open: boolean, time: number) => ({ type: "Door", vehicle: "M1", open, time });
  await portent.send([door(true, start)]);
  await page.goto(`${portent.url}/#/entity?name=M1`);
  const find = (table: string, rule: string) => rows(page, table).filter({ hasText: rule });
  await expect(find("Alarms", "left_open")).toContainText("raised", { timeout: 60_000 });
  await expect(find("Matches", "left_open").locator(".tag")).toHaveCount(0);

  await portent.send([{ ...reading("M1", 90), time: start + 300 }, door(false, start + 500)]);
  for (const table of ["Alarms", "Matches"]) {
    await expect(find(table, "left_open").locator(".tag")).toHaveText("cancelled");
    await expect(find(table, "hot").locator(".tag").first()).toHaveText("late");
  }
  await expect(page.getByRole("img", { name: /^Plot of.*left_open/ })).toHaveCount(0);
  await page.screenshot({ path: "test-results/screens/corrected.png", fullPage: true });
  await button(find("Alarms", "left_open"), "Details").click();
  await expect(rows(page, "Audit trail")).toContainText(["cancelled", "raised"]);
  await page.keyboard.press("Escape");

  await open(page, "System");
  await expect(page.getByRole("region", { name: "Late events" })).toContainText(
    "Matches cancelled1",
  );
  await expect(page.locator(".health-warning")).toBeEmpty();
});

test("a missed watermark is in the header, and a wrong date is named", async ({
  page,
  portent,
}) => {
  await portent.start();
  await portent.apply(`${RULES} @name('all') select count(*) from Sensor#time(1 min);`);
  await portent.send([reading("M1", 20), reading("M2", 20)]);
  await page.goto(`${portent.url}/#/entity?name=M1`);
  await expect(page.getByRole("listitem", { name: "AA01" })).toContainText("20");
  const old = (name: string, age: number) => ({ ...reading(name, 21), time: Date.now() - age });
  await portent.send([old("M1", 600_000), old("M2", 400 * 86_400_000)]);
  const problem = /after the watermark of `all` of `plant`.* make the rule local/;
  await page.getByRole("banner").getByRole("link", { name: problem }).click();
  await expect(rows(page, "Untimely events")).toContainText(["M2dated over a year back1"]);
  await page.getByRole("region", { name: "Late events" }).scrollIntoViewIfNeeded();
  await page.screenshot({ path: "test-results/screens/too-late.png" });
  const status = await portent.command("status").catch((failure) => failure);
  expect(status).toMatchObject({ code: 1, stdout: expect.stringMatching(problem) });
  expect(status.stdout).toMatch(/M2 +dated long ago +1 /);
});

test("an alarm whose readings have stopped is stale", async ({ page, portent }) => {
  await portent.start("--clock", "replay");
  await portent.apply(RULES);
  const hot = [0, 10, 20, 30].map((second) => reading("M1", 90, second));
  await portent.send([...hot, reading("M2", 20, 3600)]);
  await page.goto(`${portent.url}/#/alarms`);
  await expect(rows(page, "Alarms")).toContainText(["raised stale"]);
});
