// The operator's dashboard in Chromium, against a server whose forge is the stand-in for GitHub.

import assert from "node:assert/strict";
import { launch } from "./chromium.js";
import { applications, audit, owners } from "./dashboard/access.js";
import { blockedClose, latePushes, pausing, plots, reconnecting } from "./dashboard/overview.js";
import { closing, forcing, machines, searching } from "./dashboard/projects.js";
import { go, heading, play } from "./dashboard/steps.js";
import { inspect, links, watch } from "./pages.js";

async function signIn(browser) {
  const link = links().dashboard;
  const tab = async () => watch(await browser.newPage({ viewport: { width: 1280, height: 800 } }));
  const page = await tab();
  await page.goto(link);
  await heading(page, "No work is at risk").waitFor();
  assert.equal(page.url(), link.split("#")[0]);
  const kept = await page.evaluate(() => [
    localStorage.length,
    document.cookie,
    JSON.stringify(sessionStorage),
  ]);
  assert.deepEqual(kept.slice(0, 2), [0, ""]);
  assert.ok(!kept[2].includes(process.env.BERTH_KEY));

  const second = await tab();
  await second.goto(link);
  await second
    .getByRole("alert")
    .filter({ hasText: /used|expired/ })
    .waitFor();
  assert.equal(await second.getByRole("navigation").count(), 0);
  await inspect(second, "dashboard-sign-in");
  await second.close();
  return page;
}

async function nothingYet(page) {
  await page.getByText("No opens in this period").waitFor();
  await inspect(page, "dashboard-overview-empty");
  await go(page, "Projects");
  await page.getByText("No projects yet").waitFor();
  await inspect(page, "dashboard-projects-empty");
  await page.evaluate(() => (location.hash = "#/nowhere"));
  await heading(page, "No such page").waitFor();
  await inspect(page, "dashboard-no-page");
  await page.evaluate(() => (location.hash = "#/owners/own_00000000000000000000"));
  await page.getByRole("alert").filter({ hasText: /owner/ }).waitFor();
  await inspect(page, "dashboard-error");
}

const browser = await launch();
try {
  const page = await signIn(browser);
  const loadedAt = await page.evaluate(() => performance.timeOrigin);
  const steps = [nothingYet, blockedClose, closing, forcing, searching, machines];
  await play(page, [...steps, owners, latePushes, applications, audit, pausing, plots, reconnecting]);
  assert.equal(
    await page.evaluate(() => performance.timeOrigin),
    loadedAt,
    "the page was never loaded again",
  );

  await page.getByRole("button", { name: "Sign out" }).click();
  await page.getByLabel("Operator key").waitFor();
  assert.equal(await page.evaluate(() => sessionStorage.length + localStorage.length), 0);
} finally {
  await browser.close();
}
