import { fileURLToPath } from "node:url";
import { defineConfig } from "vite";

export default defineConfig({
  // The page may be served under any path.
  base: "./",
  resolve: { alias: { "@": fileURLToPath(new URL("src", import.meta.url)) } },
  // One bundle, so that every page opens while the console is away or is being upgraded.
  build: { chunkSizeWarningLimit: 1500 },
  server: { proxy: { "^/(portent\\.|sign-in)": { target: "http://127.0.0.1:7400" } } },
});
