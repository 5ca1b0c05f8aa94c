// What the scenarios of both apps have in common.

import assert from "node:assert/strict";
import { api, inspect } from "./pages.js";

/** If it became an element, it would open an alert or break the policy, and `watch` fails on both. */
export const MARKUP = "<img src=x onerror=alert(1)>";

export const heading = (page, name) => page.getByRole("heading", { name, exact: true });
export const button = (within, name) => within.getByRole("button", { name, exact: true });
export const link = (within, name) => within.getByRole("link", { name, exact: true });
export const section = (page, name) => page.getByRole("region", { name, exact: true });

/** Inspects the screen once all of it has loaded, and sees that no user's text has become an element. */
export async function inspectLoaded(page, name) {
  await page.waitForFunction(() => !document.querySelector(".loading"));
  assert.equal(await page.locator('img:not([src$="icon.svg"])').count(), 0);
  await inspect(page, name);
}

/** Takes the steps in order. Each finds what the earlier ones have left in `world`. */
export async function play(page, steps, world = {}) {
  for (const step of steps) {
    await step(page, world).catch(async (error) => {
      const shown = await page.locator("body").innerText();
      console.error(`${step.name} failed on ${page.url()}, which shows:\n${shown}`);
      throw error;
    });
  }
}

/** Submits the open dialog, and waits until it has gone. */
export async function confirm(page, name) {
  await button(page.getByRole("dialog"), name).click();
  await page.getByRole("dialog").waitFor({ state: "detached" });
}

export const isFocused = (target) => target.evaluate((element) => element === document.activeElement);

export async function tabTo(page, target, key = "Tab") {
  await target.waitFor();
  for (let presses = 0; !(await isFocused(target)); presses++) {
    assert.ok(presses < 60, `${key} does not reach ${target}`);
    await page.keyboard.press(key);
  }
  assert.notEqual(await target.evaluate((element) => getComputedStyle(element).outlineStyle), "none");
}

export const read = ({ id }) => api(`GET /v1/projects/${id}`);

export async function sh({ id }, script) {
  const { exit_code, stdout, stderr } = await api(`POST /v1/projects/${id}/exec`, {
    command: ["sh", "-ec", script],
  });
  assert.equal(exit_code, 0, stderr);
  return stdout;
}
