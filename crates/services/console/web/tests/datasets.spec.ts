/** Tests uploads of events and labels. */

import { button, expect, rows, test } from "./fixtures";

test("files are uploaded as a spreadsheet saves them, and ambiguity is named", async ({
  page,
  portent,
}) => {
  const lines = [
    "Tank export",
    "",
    "Time;Vehicle;Litres",
    "04/03/2025 07:00;T1;20,5",
    "04/03/2025 07:01;T2;19,5",
  ];
  const events = portent.file("tanks.csv", Buffer.from(`\ufeff${lines.join("\r\n")}`, "utf16le"));
  const dialog = page.getByRole("dialog");
  await portent.start();
  await page.goto(`${portent.url}/#/tune`);
  await button(page, "Upload…").click();
  await dialog.getByLabel("File").setInputFiles(events);
  await button(dialog, "Upload").click();
  await expect(dialog.getByRole("alert")).toContainText(/day.*month|month.*day/);

  await dialog.getByText("How to read it").click();
  await dialog.getByLabel("Date order").selectOption("dmy");
  await button(dialog, "Upload").click();
  const dataset = page.getByRole("region", { name: "tanks.csv" });
  await expect(dataset).toContainText("From2025-03-04 07:00:00");
  await expect(dataset.getByLabel("Entity").getByRole("option")).toHaveText(["T1", "T2"]);
  await expect(page.getByRole("img", { name: /^Plot of .*Litres, 1 point/ })).toBeVisible();

  const labels = "Start\tEnd\tVehicle\tKind\n2025-03-04 07:00\t2025-03-04 07:01\tT2\tleak\n";
  await button(page, "Import…").click();
  await dialog.getByLabel("File").setInputFiles(portent.file("labels.txt", labels));
  await button(dialog, "Import").click();
  await expect(dialog).toContainText("now has 1 label");
  await page.keyboard.press("Escape");

  await button(page, "Type a label…").click();
  await dialog.getByLabel("End").fill("2025-03-04T06:00");
  await button(dialog, "Add label").click();
  await expect(dialog.getByRole("alert")).toHaveText("A label ends before it starts.");
  await dialog.getByLabel("End").fill("2025-03-04T07:00:30");
  await button(dialog, "Add label").click();
  await expect(rows(page, "Labels")).toContainText(["30 sT1leak", "T2leak"]);
  await button(rows(page, "Labels").first(), "Remove").click();
  await expect(rows(page, "Labels")).toHaveText([/T2leak/]);

  await button(page, "Remove…").click();
  await button(dialog, "Remove").click();
  await expect(page.getByText("There are no data sets")).toBeVisible();
});
