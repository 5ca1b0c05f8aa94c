// What the dashboard's scenarios have in common.

import assert from "node:assert/strict";
import { api } from "../pages.js";
import { heading, inspectLoaded, link } from "../steps.js";

export * from "../steps.js";

export const look = (page, name) => inspectLoaded(page, `dashboard-${name}`);
export const row = (page, hasText) => page.locator("tbody tr").filter({ hasText });
export const rowCount = (page, count) =>
  page.waitForFunction((count) => document.querySelectorAll("tbody tr").length === count, count);

export async function go(page, name) {
  await link(page.getByRole("navigation", { name: "Sections" }), name).click();
  await heading(page, name).waitFor();
}

export async function open(canvas_id, more) {
  const project = await api("POST /v1/projects?wait=true", { canvas_id, ...more });
  assert.equal(project.state, "running");
  return project;
}

export async function statusWith(key) {
  return (await fetch(`${process.env.BERTH_URL}/v1/me`, { headers: { authorization: `Bearer ${key}` } }))
    .status;
}
