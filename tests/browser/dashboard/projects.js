// Finding projects, and pushing, closing, reopening and forcing them; and their machines.

import assert from "node:assert/strict";
import { api, until } from "../pages.js";
import {
  button,
  confirm,
  go,
  heading,
  isFocused,
  link,
  look,
  MARKUP,
  open,
  read,
  row,
  rowCount,
  section,
  sh,
  tabTo,
} from "./steps.js";

const inState = (page, state) => page.getByRole("status").getByText(state, { exact: true }).waitFor();

export async function closing(page, world) {
  const project = (world.notes = await open("notes"));
  await sh(project, "echo first > first.txt");
  await api(`POST /v1/projects/${project.id}/checkpoints?wait=true`);
  await sh(project, `echo second > '${MARKUP}.txt'`);

  // Work that only waits for its turn is no risk.
  await link(section(page, "Unpushed work"), "notes").waitFor();
  await page.getByText("1 project waits for the next push, which is normal").waitFor();
  await heading(page, "No work is at risk").waitFor();
  await link(section(page, "Unpushed work"), "notes").click();

  const checkpoints = section(page, "Checkpoints");
  await checkpoints.getByText("In the outbox").first().click();
  await checkpoints.getByText(`${MARKUP}.txt`).waitFor();
  await button(page, "Push now").click();
  await page.getByText(/^Checkpoint \w{7} is on the forge\.$/).waitFor();
  const { saved } = await read(project);
  assert.equal(saved.pushed, saved.checkpoint);
  await checkpoints.getByText("In the outbox").waitFor({ state: "detached" });
  await page
    .getByRole("group", { name: "Memory" })
    .getByText(/\d [KMG]iB/)
    .first()
    .waitFor();
  await page.getByRole("group", { name: "Disk" }).getByText("of 10 GiB").waitFor();
  await page
    .getByRole("group", { name: "CPU" })
    .getByText(/\d cores?/)
    .first()
    .waitFor();
  await look(page, "project");

  await page.getByRole("button", { name: "Logs" }).click();
  await page.getByRole("group", { name: "The daemon's log" }).filter({ hasText: /\w/ }).waitFor();
  await look(page, "logs");
  await confirm(page, "Done");

  await button(page, "Close").click();
  await look(page, "close");
  await confirm(page, "Close");
  await inState(page, "Closed");
  const { receipt } = await read(project);
  await section(page, "Receipt").getByText(receipt.commit.slice(0, 7)).waitFor();
  await page.getByRole("list", { name: "Events" }).getByText("Closed").waitFor();
  await look(page, "project-closed");

  await button(page, "Reopen").click();
  await inState(page, "Running");
  assert.equal(await sh(project, "cat first.txt"), "first\n");
}

/** By keyboard alone. */
export async function forcing(page, { notes }) {
  const { keyboard } = page;
  const [force, dialog] = [button(page, "Force close"), page.getByRole("dialog")];
  const option = (name) => dialog.locator(".option").filter({ hasText: name });
  await tabTo(page, force, "Shift+Tab");
  await keyboard.press("Enter");
  await option("keep_saved").getByText("Loses nothing that is known").waitFor();
  await option("discard").getByText("Every edit since the last checkpoint").waitFor();

  // The open dialog follows the project.
  await sh(notes, "truncate -s 101M video.mov; echo A=1 > .env");
  for (const name of ["keep_saved", "discard"]) {
    await option(name)
      .getByText(/1 path that cannot be saved.*video\.mov/)
      .waitFor();
    await option(name)
      .getByText(/1 path that no close pushes.*\.env/)
      .waitFor();
  }
  assert.doesNotMatch(await option("keep_saved").textContent(), /Every edit/);
  await look(page, "force-close");
  await keyboard.press("Escape");
  await dialog.waitFor({ state: "detached" });
  assert.ok(await isFocused(force));
  assert.equal((await read(notes)).state, "running");

  for (const [way, action] of [
    ["keep_saved", "Keep saved work and close"],
    ["discard", "Discard and close"],
  ]) {
    await tabTo(page, force);
    await keyboard.press("Enter");
    await dialog.waitFor();
    if (way === "discard") await keyboard.press("ArrowDown");
    await tabTo(page, button(dialog, action));
    await keyboard.press("Enter");
    await inState(page, "Closed");
    assert.equal((await read(notes)).receipt.forced, way);
    await section(page, "Receipt").getByText("The close was forced.").waitFor();
    if (way === "keep_saved") await section(page, "Receipt").getByText("video.mov").waitFor();
    await tabTo(page, button(page, "Reopen"), "Shift+Tab");
    await keyboard.press("Enter");
    await inState(page, "Running");
  }
}

/** By keyboard alone. */
export async function searching(page, { shop }) {
  const { keyboard } = page;
  await tabTo(page, link(page.getByRole("navigation", { name: "Sections" }), "Projects"), "Shift+Tab");
  await keyboard.press("Enter");
  await heading(page, "Projects").waitFor();
  await rowCount(page, 2);
  await look(page, "projects");

  const search = page.getByLabel("Search projects");
  await tabTo(page, search);
  await keyboard.type("SHOP");
  await page.waitForURL(/#\/projects\?search=SHOP$/);
  await rowCount(page, 1);
  await tabTo(page, page.getByLabel("State"));
  await keyboard.type("Running");
  await page.getByText("No project matches").waitFor();
  await keyboard.press("End");
  await page.waitForURL(/\?search=SHOP&state=closed$/);
  await tabTo(page, link(page, shop.name));
  await keyboard.press("Enter");
  await heading(page, shop.name).waitFor();
  assert.equal(await page.title(), `${shop.name} · Berth`);

  await page.goBack();
  await link(page, shop.name).waitFor();
  assert.deepEqual(
    [await search.inputValue(), await page.getByLabel("State").inputValue()],
    ["SHOP", "closed"],
  );
}

export async function machines(page, { notes }) {
  await go(page, "Machines");
  await row(page, "Blank").waitFor();
  await row(page, "notes").waitFor();
  await look(page, "machines");

  const used = (await read(notes)).machine.id;
  await button(page, `Revoke ${used}`).click();
  await page.getByRole("dialog").getByText("Every edit since the last checkpoint").waitFor();
  await look(page, "revoke");
  await page.getByLabel("Give up what is not saved").check();
  await confirm(page, "Revoke");
  await until("a new machine", async () => {
    const { state, machine } = await read(notes);
    return state === "running" && machine.id !== used;
  });
  assert.equal(await sh(notes, "cat first.txt"), "first\n");

  await page.getByLabel("State").selectOption("Blank");
  const blank = await until(
    "the pool to refill",
    async () => (await api("GET /v1/machines?state=blank")).items[0],
  );
  await button(page, `Revoke ${blank.id}`).click();
  await page.getByText("It is blank, so nothing is lost.").waitFor();
  await confirm(page, "Revoke");
  await page.getByLabel("State").selectOption("Destroyed");
  for (const id of [used, blank.id]) await row(page, id).filter({ hasText: "Destroyed" }).waitFor();
}
