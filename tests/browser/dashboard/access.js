// Owners, applications, their keys, and the audit log of it all.

import assert from "node:assert/strict";
import { api } from "../pages.js";
import {
  button,
  confirm,
  go,
  heading,
  link,
  look,
  MARKUP,
  row,
  rowCount,
  section,
  statusWith,
} from "./steps.js";

const PAGE_SIZE = 50;

export async function owners(page, world) {
  const name = `${MARKUP} team`;
  await go(page, "Owners");
  await button(page, "New owner").click();
  await page.getByLabel("Name").fill(name);
  await page.getByLabel("Quota").fill("3");
  await look(page, "owner-new");
  await confirm(page, "Create owner");
  await heading(page, name).waitFor();
  const owner = (world.owner = await api(`GET /v1/owners/${page.url().split("/").at(-1)}`));
  assert.deepEqual([owner.name, owner.max_machines], [name, 3]);

  await button(page, "Edit").click();
  await page.getByLabel("Quota").fill("");
  await look(page, "owner-edit");
  await confirm(page, "Save");
  await page.getByText("of the default quota").waitFor();

  await keyComesAndGoes(page, "owner");
  await pagingAndDeleting(page);
  await go(page, "Owners");
  await page.getByLabel("Search owners").fill("onerror");
  await rowCount(page, 1);
  await look(page, "owners");
  await link(page, name).click();

  await button(page, "Connect an account").click();
  await page.getByLabel("Token").fill("not-a-token");
  await button(page, "Connect").click();
  await page.getByRole("dialog").getByRole("alert").waitFor();
  await look(page, "forge-connect");
  await page.getByLabel("Token").fill(process.env.OWNER_FORGE_TOKEN);
  await confirm(page, "Connect");
  await section(page, "Forge").getByText("Gets new projects").waitFor();
}

async function keyComesAndGoes(page, holder) {
  await button(page, "New key").click();
  await page.getByLabel("Name").fill("laptop");
  if (holder === "owner") await look(page, "key-new");
  await confirm(page, "Create key");
  const secret = page.getByText(/^berth_[ao]k_/);
  const key = await secret.textContent();
  assert.equal((await api("GET /v1/me", undefined, key)).actor.kind, holder);
  await row(page, "laptop").waitFor();
  await look(page, holder);
  await button(page, "Done").click();
  await secret.waitFor({ state: "detached" });

  await button(page, "Revoke laptop").click();
  if (holder === "owner") await look(page, "key-revoke");
  await confirm(page, "Revoke");
  await row(page, "laptop").waitFor({ state: "detached" });
  assert.equal(await statusWith(key), 401);
}

async function pagingAndDeleting(page) {
  for (let count = 1; count <= PAGE_SIZE + 1; count++)
    await api("POST /v1/owners", { name: `Filler ${count}` });
  await go(page, "Owners");
  await page.getByLabel("Search owners").fill("filler");
  await page.waitForURL(/search=filler/);
  await link(page, "default").waitFor({ state: "detached" });
  await rowCount(page, PAGE_SIZE);
  await button(page, "Next").click();
  await rowCount(page, 1);
  await button(page, "Previous").click();
  await rowCount(page, PAGE_SIZE);

  await link(page, "Filler 1").click();
  await button(page, "Delete").click();
  await look(page, "owner-delete");
  await confirm(page, "Delete owner");
  assert.equal((await api("GET /v1/owners?search=filler")).items.length, PAGE_SIZE);
}

export async function applications(page) {
  await go(page, "Applications");
  await page.getByText("No applications yet").waitFor();
  await button(page, "New application").click();
  await page.getByLabel("Name").fill("Back end");
  await look(page, "application-new");
  await confirm(page, "Create application");
  const key = await page.getByText(/^berth_ak_/).textContent();
  assert.equal(await statusWith(key), 200);
  await link(page, "Back end").waitFor();
  await look(page, "applications");

  await link(page, "Back end").click();
  await keyComesAndGoes(page, "application");
  await button(page, "Delete").click();
  await look(page, "application-delete");
  await confirm(page, "Delete application");
  await page.getByText("No applications yet").waitFor();
  assert.equal(await statusWith(key), 401);
}

export async function audit(page, { owner, notes }) {
  await go(page, "Audit log");
  await rowCount(page, PAGE_SIZE);
  const [refused, closed] = [row(page, "422 Refused"), row(page, "POST /v1/projects/{id}/close")];

  await page.getByLabel("Owner id").fill("onerror");
  await page.locator(`datalist option[value="${owner.id}"]`).waitFor({ state: "attached" });
  await page.getByLabel("Owner id").fill(owner.id);
  await button(page, "Filter").click();
  await rowCount(page, (await api(`GET /v1/audit?owner=${owner.id}`)).items.length);
  await refused.getByText("PUT /v1/owners/{owner}/forge").waitFor();
  await link(refused, owner.name).waitFor();
  assert.equal(await closed.count(), 0);
  await look(page, "audit");

  await link(page, "Clear").click();
  await rowCount(page, PAGE_SIZE);
  await page.getByLabel("Project id").fill(notes.id);
  await button(page, "Filter").click();
  await link(closed.first(), "notes").waitFor();
  assert.equal(await closed.count(), 3);
  await page.getByLabel("To", { exact: true }).fill("2020-01-01T00:00");
  await button(page, "Filter").click();
  await page.getByText("No entry matches").waitFor();
}
