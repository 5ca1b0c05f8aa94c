// `--mode` names the app. Each is built apart, since each is served from an origin of its own.

import { fileURLToPath } from "node:url";
import { defineConfig } from "vite";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));

export default defineConfig(({ mode }) => ({
  root: here(`src/${mode}`),
  base: "./",
  publicDir: here("public"),
  logLevel: "warn",
  resolve: { alias: { "@berth/client": here("client/src/index.ts") } },
  build: { outDir: here(`dist/${mode}`), emptyOutDir: true, modulePreload: { polyfill: false } },
}));
