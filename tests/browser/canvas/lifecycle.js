// Launching, closing and reopening.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { api } from "../pages.js";
import {
  button,
  confirm,
  heading,
  link,
  look,
  MARKUP,
  NAME,
  reaches,
  read,
  section,
  sh,
  tabTo,
} from "./steps.js";

export async function launching(page, world) {
  await api("PUT /v1/pause", { note: "Back soon" });
  await tabTo(page, page.getByLabel("Name a new project"));
  await page.keyboard.type(`${NAME}\n`);
  await page.getByRole("alert").filter({ hasText: "Back soon" }).waitFor();
  await look(page, "launch-refused");
  await api("DELETE /v1/pause");

  // A setup that waits keeps the progress on the screen. It is the one thing here that the page does not send.
  const setup = ["sh", "-c", "until [ -e /workspace/.go ]; do sleep 0.1; done; rm /workspace/.go"];
  const withSetup = (route) => route.continue({ postData: { ...route.request().postDataJSON(), setup } });
  await page.route("**/v1/projects", withSetup, { times: 1 });
  await page.keyboard.press("Enter");
  const progress = section(page, "Launching").getByRole("listitem");
  await progress.filter({ hasText: "Start a machine" }).getByLabel("Done").waitFor();
  await progress.filter({ hasText: "Prepare the workspace" }).getByLabel("To do").waitFor();
  await look(page, "launching");

  const { items } = await api("GET /v1/projects");
  assert.deepEqual(
    items.map(({ name }) => name),
    [NAME],
  );
  world.project = items[0];
  execFileSync("touch", [join(process.env.BERTH_DATA_DIR, "machines", items[0].machine.id, "workspace/.go")]);
  await section(page, "Launching").waitFor({ state: "detached" });
  await api(`PATCH /v1/projects/${world.project.id}`, { setup: ["true"] });
  await heading(page, NAME).waitFor();
  await page.getByText("No agents yet").waitFor();
  await look(page, "board-empty");
}

export async function losingTheMachine(page, { project }) {
  const { machine } = await read(project);
  const bar = page.getByRole("banner");
  // The page is told what the server says of a silent machine, which would otherwise take it most of a minute.
  const silent = async (route) => {
    const response = await route.fetch();
    await route.fulfill({
      response,
      json: { ...(await response.json()), machine: { ...machine, connected: false } },
    });
  };
  await page.route(`**/v1/projects/${project.id}`, silent);
  await bar.getByText("The machine is out of touch").waitFor();
  await page.unrouteAll({ behavior: "wait" });

  await api(`POST /v1/projects/${project.id}/checkpoints?wait=true`);
  await api(`POST /v1/machines/${machine.id}/revoke`, { force: "discard" });
  await bar.getByText("The machine was lost").waitFor();
  await reaches(project, "running");
  await bar.getByText("Running").waitFor();
  await look(page, "machine-lost");
  await button(bar, "Dismiss").click();
}

export async function blockedClose(page, { project }) {
  await sh(project, `echo data.db >.gitignore; echo rows >data.db; truncate -s 101M '${MARKUP}.bin'`);
  await button(page, "1 path not saved").waitFor();
  await button(page, "Close project").click();
  await page.getByRole("dialog").getByText("Too large").waitFor();
  await page.getByRole("dialog").getByText("data.db").waitFor();
  await look(page, "close");
  await confirm(page, "Close");
  const blocked = section(page, "The close is blocked");
  await blocked.getByText(`${MARKUP}.bin`, { exact: true }).waitFor();
  await look(page, "blocked");
  await button(blocked, "Force the close").click();
  await look(page, "force");
  await page.keyboard.press("Escape");

  await button(blocked, "Keep it open").click();
  await blocked.waitFor({ state: "detached" });
  await button(page, `Delete ${MARKUP}.bin`).click();
  await confirm(page, "Delete");
  await button(page, "1 path not saved").waitFor({ state: "detached" });
}

export async function closing(page, { project }) {
  await button(page, "Close project").click();
  await confirm(page, "Close");
  const closed = section(page, "Closed");
  await closed.getByText("The forge confirmed the final push").waitFor();
  await look(page, "receipt");

  const { receipt } = await reaches(project, "closed");
  await closed.getByTitle(receipt.commit).waitFor();
  const cwd = mkdtempSync(join(tmpdir(), "clone-"));
  execFileSync("sh", ["-c", `${await closed.getByText(/^git clone /).textContent()} --quiet .`], { cwd });
  assert.equal(execFileSync("git", ["rev-parse", "HEAD"], { cwd, encoding: "utf8" }).trim(), receipt.commit);
  const work = {
    "typed.txt": "from the terminal\n",
    [`${MARKUP}.txt`]: "from the editor",
    "cart.js": "from the agent\n",
    "plan.md": "from Mel",
  };
  for (const [path, text] of Object.entries(work)) assert.equal(readFileSync(join(cwd, path), "utf8"), text);
}

export async function reopening(page) {
  await link(page, "All projects").click();
  const entry = section(page, "Your projects").getByRole("listitem");
  await entry.filter({ hasText: /Saved .* pushed .*Closed/ }).waitFor();
  await look(page, "projects");
  await link(entry, NAME).click();
  await button(page, "Reopen").click();
  await button(section(page, "Files"), "cart.js").waitFor();
  await section(page, "Agents").getByText("Denied by a rule").waitFor();

  await page.evaluate(() => (location.hash = "#/projects/prj_00000000000000000000"));
  await page.getByText("There is no such project").waitFor();
  await look(page, "no-project");
  await link(page, "All projects").click();
}
