// The board itself: arranging its cards, and losing the network.

import assert from "node:assert/strict";
import { api, until, watch } from "../pages.js";
import { button, look, section } from "./steps.js";

export async function arranging(page) {
  const box = (name, within = page) =>
    section(within, name).evaluate(({ offsetLeft: x, offsetTop: y, offsetWidth: w, offsetHeight: h }) => ({
      x,
      y,
      w,
      h,
    }));
  const changed = (name, met) => until(`${name} to change`, async () => met(await box(name)));
  const [agents, files] = [await box("Agents"), await box("Files")];

  await button(page, "Resize Agents").press("ArrowUp");
  await changed("Agents", ({ h }) => h < agents.h);
  await button(page, "Move Files").press("ArrowUp");
  await changed("Files", ({ y }) => y < files.y);

  await button(page, "Move Agents").hover();
  const grip = await button(page, "Move Agents").boundingBox();
  await page.mouse.down();
  await page.mouse.move(grip.x + grip.width / 2 + agents.w, grip.y + grip.height / 2, { steps: 4 });
  await page.mouse.up();
  await changed("Agents", ({ x }) => x > agents.x);
  await page.getByText(/^Agents: column 5/).waitFor({ state: "attached" });

  // A new tab is signed in by this one, and has its layout.
  const tab = watch(await page.context().newPage());
  await tab.goto(page.url());
  assert.deepEqual(await box("Agents", tab), await box("Agents"));
  await tab.close();

  await button(page, "Reset the layout").click();
  await changed("Agents", ({ x, h }) => x === agents.x && h === agents.h);
  await button(page, "Expand Terminals").click();
  await changed("Terminals", ({ w }) => w > 2 * agents.w);
  await button(page, "Back to the board").click();
}

export async function reconnecting(page, { project }) {
  const notice = page.getByText("Reconnecting. What you see");
  await page.context().setOffline(true);
  await notice.waitFor();
  await look(page, "reconnecting");
  const agent = await api(`POST /v1/projects/${project.id}/agents`, { name: "Away", runtime: "shell" });
  await api(`POST /v1/projects/${project.id}/requests?wait=true`, {
    agent_id: agent.id,
    prompt: "expr 111 + 222",
  });

  await page.context().setOffline(false);
  await notice.waitFor({ state: "detached" });
  const timeline = section(page, "Timeline");
  await timeline.locator("pre").filter({ hasText: "333" }).waitFor();
  assert.equal(await timeline.locator("pre").filter({ hasText: "333" }).count(), 1);
  await button(section(page, "Agents"), "Away").waitFor();
}
