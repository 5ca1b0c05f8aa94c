// A computer is paired in the canvas, works for the owner and a guest, and is revoked in the dashboard.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import {
  button,
  confirm,
  dialog,
  link,
  look,
  play,
  section,
  visit,
} from "./canvas/steps.js";
import { launch } from "./chromium.js";
import { api, links, until } from "./pages.js";

const BERTHD = `${process.env.BERTH_BIN}d`;
const home = mkdtempSync(join(tmpdir(), "home-"));
const computer = {
  cwd: join(home, "work"),
  env: { HOME: home, PATH: "/usr/bin:/bin" },
};
mkdirSync(computer.cwd);

async function pairing(page, world) {
  await button(page, "Pair a computer").click();
  const command = await dialog(page).getByText("berthd pair").innerText();
  await look(page, "pairing");
  execFileSync(BERTHD, command.split(" ").slice(1), computer);
  await confirm(page, "Done");
  const file = join(home, ".local/state/berthd/default/config.toml");
  writeFileSync(
    file,
    readFileSync(file, "utf8").replace(
      /^runtimes = .*/m,
      'runtimes = ["shell"]',
    ),
  );
  world.daemon = spawn(BERTHD, ["run"], { ...computer, stdio: "ignore" });
  world.machine = await until("its runtimes", async () =>
    (await api("GET /v1/machines")).items.find(
      ({ paired }) => paired.host.runtimes.length,
    ),
  );

  await button(page, `Approve ${world.machine.id}`).click();
  await dialog(page).getByText(world.machine.id).waitFor();
  await look(page, "approve-machine");
  await confirm(page, "Approve");
  await section(page, "Your computers").getByText("Approved").waitFor();
}

async function working(page) {
  await page.getByLabel("Name a new project").fill("Private");
  await page.getByLabel("Only on my own computers").check();
  await button(page, "Launch").click();
  await button(page, "Add agent").click();
  await dialog(page).getByLabel("Name").fill("Local");
  await dialog(page)
    .getByRole("option", { name: "Shell" })
    .waitFor({ state: "attached" });
  await confirm(page, "Add");
  assert.equal(await page.locator(".card").count(), 2);

  await page
    .getByLabel("Prompt for Local")
    .fill("berthd ask -- touch ../crossed");
  await page.keyboard.press("Enter");
  const approval = page.getByRole("group", { name: "Approval" });
  await approval.getByText("outside its confinement").waitFor();
  await look(page, "crossing");
  await button(approval, "Allow").click();
  await section(page, "Agents").getByText("Completed").waitFor();
  readFileSync(join(home, "crossed"));

  const project = `/v1/projects/${page.url().split("/").pop()}`;
  const { token } = await api(`POST ${project}/tokens`, {
    subject: "mel",
    name: "Mel",
    role: "member",
  });
  const [agent] = (await api(`GET ${project}/agents`)).items;
  await api(
    `POST ${project}/requests`,
    { agent_id: agent.id, prompt: "touch theirs" },
    token,
  );
  await approval.getByText("Mel sends a request to Local").waitFor();
  await approval.getByText("touch theirs").waitFor();
  await button(approval, "Deny").click();
  await section(page, "Agents").getByText("denied the request").waitFor();
}

async function revoking(page, { daemon, machine }) {
  await page.goto(links().dashboard);
  await link(page, "Machines").first().click();
  await button(page, `Revoke ${machine.id}`).click();
  const exited = once(daemon, "exit");
  await confirm(page, "Revoke");
  assert.deepEqual(await exited, [3, null]);
  await button(page, `Delete ${machine.id}`).click();
  await confirm(page, "Delete");
  await page.getByText("No machines").waitFor();
}

const [browser, world] = [await launch(), {}];
try {
  await play(
    await visit(browser, links().canvas),
    [pairing, working, revoking],
    world,
  );
} finally {
  world.daemon?.kill();
  await browser.close();
}
