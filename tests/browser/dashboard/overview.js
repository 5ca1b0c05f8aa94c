// The first screen: risks that come and go, pausing, the plots, and a network that drops.

import assert from "node:assert/strict";
import { api } from "../pages.js";
import { button, confirm, go, heading, link, look, MARKUP, open, read, section, sh } from "./steps.js";

export async function blockedClose(page, world) {
  await go(page, "Overview");
  const name = `${MARKUP} shop`;
  const project = (world.shop = await open("shop", { name }));
  await sh(project, `echo small > small.txt; truncate -s 101M '${MARKUP}.bin'`);
  await api(`POST /v1/projects/${project.id}/close`);

  const blocked = section(page, "Blocked closes");
  await heading(page, "Yes, some work is at risk").waitFor();
  await page.getByText("1 close is blocked.").waitFor();
  await link(blocked, name).waitFor();
  await look(page, "overview-blocked");

  await button(blocked, "Free machines").click();
  await button(page.getByRole("dialog"), "Free machines").click();
  await page.getByText("Freeing 0 machines, and keeping 1.").waitFor();
  await look(page, "free-machines");
  await confirm(page, "Done");

  await link(blocked, name).click();
  await link(page, "Work is at risk").waitFor();
  const leftOut = section(page, "Left out").getByRole("listitem").filter({ hasText: "Too large" });
  assert.equal(await leftOut.locator("code").textContent(), `${MARKUP}.bin`);
  await look(page, "project-blocked");

  await link(page, "Work is at risk").click();
  await link(blocked, name).waitFor();
  await sh(project, "rm ./*.bin");
  await heading(page, "No work is at risk").waitFor();
  await blocked.getByText("No close is blocked.").waitFor();
}

/** The owner's project has its repository on the owner's account, which is then disconnected. */
export async function latePushes(page, { owner }) {
  const project = await open("theirs", { owner: owner.id });
  await sh(project, "echo one > one.txt");
  assert.ok((await api(`POST /v1/projects/${project.id}/checkpoints?wait=true`)).pushed);
  assert.match((await read(project)).repository.full_name, /^team\//);
  await button(page, "Disconnect team").click();
  await look(page, "forge-disconnect");
  await confirm(page, "Disconnect");
  await page.getByText("No account is connected").waitFor();

  await go(page, "Overview");
  await sh(project, "echo two > two.txt");
  await api(`POST /v1/projects/${project.id}/checkpoints`);
  await heading(page, "Work is saved, but pushes are late").waitFor();
  await section(page, "Unpushed work")
    .getByRole("listitem")
    .filter({ hasText: /theirs.*Late/ })
    .waitFor();
  await look(page, "overview-late");

  await api(`PUT /v1/owners/${owner.id}/forge`, { token: process.env.OWNER_FORGE_TOKEN });
  await heading(page, "No work is at risk").waitFor();
}

export async function pausing(page) {
  await go(page, "Overview");
  await button(page, "Pause opens").click();
  await page.getByLabel("Note").fill("The forge is down");
  await look(page, "pause");
  await confirm(page, "Pause");
  await section(page, "Opens").getByText("The forge is down").waitFor();
  await assert.rejects(open("refused"), /opens_paused/);
  await button(page, "Resume opens").click();
  await button(page, "Pause opens").waitFor();
  assert.equal((await api("GET /v1/pause")).paused, false);
}

export async function plots(page) {
  await section(page, "Forge")
    .getByText(/[\d,]+ of [\d,]+ left/)
    .waitFor();
  await page.getByLabel("Period").selectOption("Last week");
  const pushes = page.getByRole("img", { name: /^Pushes: [1-9]\d* pushed, [1-9]\d* failed$/ });
  await pushes
    .getByText(/^[A-Z][a-z]{2} \d+$/)
    .first()
    .waitFor();

  const { history } = await api("GET /v1/overview?minutes=10080");
  const opens = history.reduce((all, bucket) => all + bucket.opens, 0);
  await page.getByRole("img", { name: new RegExp(`^Open time: ${opens} opens`) }).waitFor();
  await page.getByText("Open time as a table").click();
  await page.getByRole("columnheader", { name: "Slowest" }).waitFor();
  await look(page, "overview-week");
}

export async function reconnecting(page) {
  const notice = page.getByText("Reconnecting.");
  await page.context().setOffline(true);
  await notice.waitFor();
  await heading(page, "It is not known whether work is at risk").waitFor();
  await look(page, "reconnecting");
  await api("PUT /v1/pause", { note: "Set while the page was away" });

  await page.context().setOffline(false);
  await notice.waitFor({ state: "detached" });
  await heading(page, "No work is at risk").waitFor();
  await page.getByText("Set while the page was away").waitFor();
}
