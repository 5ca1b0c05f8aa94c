// Other people, in browsers of their own: a member, and a viewer.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { api, watch } from "../pages.js";
import { ask, running } from "./agents.js";
import { button, confirm, dialog, heading, holds, look, NAME, section, sh, visit } from "./steps.js";

async function invite(page, browser, name, role) {
  await button(page, "Share").click();
  await dialog(page).getByLabel("Their name").fill(name);
  await dialog(page).getByLabel("Role").selectOption(role);
  await button(dialog(page), "Make a link").click();
  const url = await dialog(page)
    .getByText(/#ticket=/)
    .textContent();
  await button(dialog(page), `Revoke ${name}`).waitFor();
  if (role === "viewer") await look(page, "share");
  await confirm(page, "Done");
  const guest = await visit(browser, url);
  await heading(guest, NAME).waitFor();
  assert.doesNotMatch(guest.url(), /ticket/);
  return { guest, url };
}

async function reserve(page, path) {
  await page.getByLabel("Path to reserve").fill(path);
  await page.getByLabel("Path to reserve").press("Enter");
}

export async function conflict(page, world) {
  const { project, browser } = world;
  const size = async () => (await api(`GET /v1/projects/${project.id}/terminals`)).items[0].columns;
  const { guest: mel, url } = await invite(page, browser, "Mel", "member");
  world.mel = mel;
  await section(mel, "Terminals").getByText("clean3", { exact: true }).waitFor();
  const columns = await size();
  await button(mel, "Expand Terminals").click();
  await look(mel, "expanded");
  assert.equal(await size(), columns, "only someone who enters a terminal sets its size");
  await button(mel, "Back to the board").click();
  assert.equal(await mel.getByRole("button", { name: /^(Share|Close project|Connect one)$/ }).count(), 0);

  await sh(project, "echo draft >plan.md");
  await reserve(page, "plan.md");
  const [ours, hers] = [section(page, "Reservations"), section(mel, "Reservations")];
  await hers.getByRole("listitem").filter({ hasText: "plan.mdOwner" }).waitFor();
  await reserve(mel, "./plan.md");
  await hers.getByRole("alert").filter({ hasText: "Owner holds plan.md until" }).waitFor();
  const files = section(mel, "Files");
  await button(files, "plan.md").click();
  await files.getByLabel("Content of plan.md").fill("from Mel");
  await button(files, "Save").click();
  await files.getByRole("alert").filter({ hasText: "Owner holds plan.md until" }).waitFor();
  await look(mel, "conflict");
  await holds(project, "plan.md", "draft\n");

  await button(ours, "Release plan.md").click();
  await hers.getByText("Nothing is reserved").waitFor();
  await reserve(mel, "plan.md");
  await ours.getByRole("listitem").filter({ hasText: "plan.mdMel" }).waitFor();
  await button(files, "Save").click();
  await holds(project, "plan.md", "from Mel");

  const late = await visit(browser, url);
  await late
    .getByRole("alert")
    .filter({ hasText: /used|expired/ })
    .waitFor();
  await late.context().close();
  const twice = watch(await mel.context().newPage());
  await twice.goto(url);
  await button(twice, "Go on with your earlier sign-in").click();
  await twice.getByText("Mel, member").waitFor();
  await twice.close();
}

export async function viewing(page, { project, browser, mel }) {
  const { guest: vic } = await invite(page, browser, "Vic", "viewer");
  await section(vic, "Reservations").getByText("plan.md").waitFor();
  await ask(mel, project, "hers", [running("true"), { say: "Seen by all" }]);
  await mel.getByText("Only an admin can answer.").waitFor();
  await section(vic, "Timeline").getByText("Asks for approval: true").waitFor();
  await button(page, "Deny").click();
  for (const each of [page, mel, vic]) await section(each, "Timeline").getByText("Seen by all").waitFor();
  await look(vic, "viewer");
  assert.equal(await vic.getByRole("textbox").count(), 0);
  assert.equal(await vic.getByRole("button", { name: /^(Restore|Release|Allow|Share)/ }).count(), 0);
  await vic.context().close();
}

export async function revoking(page, { mel }) {
  await button(section(page, "Reservations"), "Release plan.md").click();
  await mel.getByLabel("Content of plan.md").fill("her last words");
  await button(page, "Share").click();
  await button(dialog(page), "Revoke Mel").click();
  await mel.getByText("Your session has expired or was revoked").waitFor();
  const downloading = mel.waitForEvent("download");
  await button(mel, "Download them").click();
  assert.equal(readFileSync(await (await downloading).path(), "utf8"), "her last words");
  await look(mel, "signed-out");
  await confirm(page, "Done");
  await mel.context().close();
}
