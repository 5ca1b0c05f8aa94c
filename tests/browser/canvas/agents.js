// An agent at work: its requests, what it asks for, and what it hands over.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { button, confirm, dialog, holds, look, MARKUP, section, sh, tabTo } from "./steps.js";

const AGENT = readFileSync(new URL("../../harness/scripted/agent.py", import.meta.url), "utf8");

/** The scripted agent runs a prompt as a shell script, and takes each line that it prints as a step. */
export async function ask(page, project, name, steps) {
  const lines = steps.map((step) => JSON.stringify(step)).join("\n");
  await sh(project, `cat >/tmp/${name} <<'END'\n${lines}\nEND`);
  const prompt = page.getByLabel("Prompt for Builder");
  await prompt.fill(`cat /tmp/${name}`);
  await prompt.press("Enter");
  return section(page, "Agents")
    .getByRole("article")
    .filter({ hasText: `/tmp/${name}` });
}

export const running = (command) => ({
  ask: { toolCallId: command, title: "Run it", kind: "execute", rawInput: { command } },
  then: command,
});

const ran = (command) => [
  running(command),
  { update: { sessionUpdate: "tool_call_update", toolCallId: command, status: "completed" } },
];

export async function approving(page, { project }) {
  await sh(project, `cat >/tmp/agent.py <<'END'\n${AGENT}END`);
  await button(page, "Add agent").click();
  await dialog(page).getByLabel("Name").fill("Builder");
  await dialog(page).getByLabel("Runtime").selectOption("acp");
  await dialog(page).getByLabel("Command", { exact: true }).fill("python3 /tmp/agent.py");
  await button(dialog(page), "Add a rule").click();
  await dialog(page).getByLabel("Action of rule 1").selectOption("deny");
  await dialog(page).getByLabel("Command of rule 1").fill("rm");
  await look(page, "agent-dialog");
  await confirm(page, "Add");

  const steps = [{ say: MARKUP }, ...ran("echo from the agent >cart.js"), running("rm typed.txt")];
  const turn = await ask(page, project, "cart", steps);
  await turn.getByText(MARKUP, { exact: true }).waitFor();
  const approval = page.getByRole("group", { name: "Approval" });
  await approval.getByText("echo from the agent >cart.js").waitFor();
  await look(page, "approval");
  await holds(project, "cart.js", "");
  await tabTo(page, button(approval, "Allow"), "Shift+Tab");
  await page.keyboard.press("Enter");

  await turn.getByText("Completed").waitFor();
  await turn.getByText("Allowed by Owner").waitFor();
  await turn.getByText("Denied by a rule").waitFor();
  await holds(project, "cart.js", "from the agent\n");
  await holds(project, "typed.txt", "from the terminal\n");

  const cancelled = await ask(page, project, "more", [running("touch more.js")]);
  await approval.waitFor();
  await button(cancelled, "Cancel").click();
  await cancelled.getByText("Cancelled").waitFor();
  await approval.waitFor({ state: "detached" });
}

export async function artifacts(page, { project }) {
  const content = `<script>alert(1)</script>${MARKUP}`;
  const steps = [...ran(`printf '${content}' >report.html`), { say: " See report.html" }];
  const turn = await ask(page, project, "report", steps);
  await button(page, "Allow").click();
  await button(turn, "View report.html").click();
  await dialog(page).getByText(content, { exact: true }).waitFor();
  await look(page, "artifact");
  await confirm(page, "Done");

  const downloading = page.waitForEvent("download");
  await button(turn, "Download report.html").click();
  const download = await downloading;
  assert.equal(download.suggestedFilename(), "report.html");
  assert.equal(readFileSync(await download.path(), "utf8"), content);
}
