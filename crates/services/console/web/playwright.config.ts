import { execSync } from "node:child_process";
import { defineConfig } from "@playwright/test";

function findChromium(): string {
  const search = "command -v chromium chromium-browser google-chrome || true";
  const [found] = execSync(search, { shell: "bash", encoding: "utf8" }).split("\n");
  if (!found) throw new Error("The page's tests need Chromium on PATH, or its path in CHROMIUM.");
  return found;
}

export default defineConfig({
  workers: 1,
  forbidOnly: true,
  timeout: 120_000,
  expect: { timeout: 20_000 },
  reporter: "list",
  use: {
    viewport: { width: 1366, height: 768 },
    timezoneId: "UTC",
    actionTimeout: 20_000,
    screenshot: "only-on-failure",
    launchOptions: { executablePath: process.env.CHROMIUM ?? findChromium() },
  },
  projects: [
    { name: "tests", testDir: "tests" },
    { name: "bench", testDir: "bench", timeout: 600_000 },
  ],
});
