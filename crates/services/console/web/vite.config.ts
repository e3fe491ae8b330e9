import { fileURLToPath } from "node:url";
import { defineConfig } from "vite";

export default defineConfig({
  // Use relative URLs, since the page may be served under any path.
  base: "./",
  resolve: { alias: { "@": fileURLToPath(new URL("src", import.meta.url)) } },
  // The app is deliberately one large bundle, so that every page still opens while the console is
  // down or being upgraded.
  build: { chunkSizeWarningLimit: 1500 },
  server: { proxy: { "^/(portent\\.|sign-in)": { target: "http://127.0.0.1:7400" } } },
});
