/** Tests the fleet page's list and map. */

import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";

import { button, expect, reading, rows, test } from "./fixtures";

test("entities need no position, and those that have one are on the map", async ({
  page,
  portent,
}) => {
  await portent.start();
  await page.goto(`${portent.url}/#/system`);
  await page
    .getByRole("textbox", { name: "Catalog" })
    .fill('version = 1\n[entities.Pump9]\nattributes.hall = "North"\n');
  await button(page, "Apply…").click();
  await button(page, "Apply").click();
  await expect(page.getByText("Version 1 is in effect.")).toBeVisible();
  await expect(rows(page, "Components")).toContainText(Array(7).fill("✓ ready1"));

  await portent.send([reading("Pump10", 20)]);
  await page.goto(portent.url);
  const entities = page.getByRole("list", { name: "Entities" }).getByRole("listitem");
  await expect(entities).toContainText(["Pump9hall Northnot heard", "Pump10"]);
  const map = page.getByRole("application");
  await expect(map).toBeHidden();

  await portent.send([{ type: "Gps", vehicle: "Van", lat: 57.7, lng: 11.9 }]);
  await expect(page.getByText("3 entities, 0 in alarm, 2 without a position")).toBeVisible();
  await page.getByRole("searchbox").fill("north PUMP");
  await expect(entities).toHaveText([/Pump9/]);
  await page.getByRole("searchbox").clear();
  await expect(entities).toHaveCount(3);
  await expect(async () => {
    await map.click({ timeout: 1000 });
    await expect(page.getByRole("heading", { level: 1 })).toHaveText("Van", { timeout: 1000 });
  }).toPass();
});

test("the map's tiles come from where they are configured to", async ({ page, portent }) => {
  const asked: string[] = [];
  const tiles = createServer((request, response) => {
    asked.push(request.url!);
    response.setHeader("content-type", "image/svg+xml");
    response.end('<svg xmlns="http://www.w3.org/2000/svg" width="256" height="256"/>');
  }).listen(0, "127.0.0.1");
  await once(tiles, "listening");
  const url = `http://127.0.0.1:${(tiles.address() as AddressInfo).port}/{z}/{x}/{y}.svg`;
  await portent.start("--map-tiles", url, "--map-attribution", "© <b>Us</b>");
  await portent.send([{ type: "Gps", vehicle: "Van", latitude: 57.7, longitude: 11.9 }]);
  await page.goto(portent.url);
  await expect.poll(() => asked).toContain("/14/8733/4961.svg");
  await expect(page.getByText("© <b>Us</b>")).toBeVisible();
  tiles.close();
});
