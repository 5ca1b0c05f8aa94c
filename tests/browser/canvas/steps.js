// What the canvas's scenarios have in common.

import { until, watch } from "../pages.js";
import { inspectLoaded, MARKUP, read, sh } from "../steps.js";

export * from "../steps.js";

export const NAME = `${MARKUP} shop`;

export const look = (page, name) => inspectLoaded(page, `canvas-${name}`);
export const dialog = (page) => page.getByRole("dialog");

/** In a browser of its own, which shares no storage with any other. */
export async function visit(browser, url) {
  const context = await browser.newContext({ viewport: { width: 1440, height: 900 } });
  const page = watch(await context.newPage());
  await page.goto(url);
  return page;
}

export function holds(project, path, text) {
  return until(`${path} to hold ${text}`, async () => (await sh(project, `cat '${path}' || true`)) === text);
}

export function reaches(project, state) {
  return until(`the project to be ${state}`, async () => {
    const now = await read(project);
    return now.state === state && now;
  });
}
