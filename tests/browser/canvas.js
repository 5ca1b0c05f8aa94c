// The reference canvas in Chromium: one project, from its launch to a clone of its work.

import assert from "node:assert/strict";
import { approving, artifacts } from "./canvas/agents.js";
import { arranging, reconnecting } from "./canvas/board.js";
import { blockedClose, closing, launching, losingTheMachine, reopening } from "./canvas/lifecycle.js";
import { previewing, strangers } from "./canvas/outsiders.js";
import { conflict, revoking, viewing } from "./canvas/sharing.js";
import { look, visit } from "./canvas/steps.js";
import { credentials, editing, restoring, typing, uploading } from "./canvas/working.js";
import { launch } from "./chromium.js";
import { links } from "./pages.js";
import { button, play } from "./steps.js";

const browser = await launch();
try {
  const { canvas } = links();
  const page = await visit(browser, canvas);
  await page.getByText("No projects yet").waitFor();
  assert.equal(page.url(), canvas.split("#")[0]);
  await look(page, "projects-empty");
  const loadedAt = await page.evaluate(() => performance.timeOrigin);

  const alone = [
    launching,
    typing,
    editing,
    uploading,
    credentials,
    approving,
    artifacts,
    previewing,
    strangers,
  ];
  const together = [conflict, viewing, revoking, restoring, reconnecting, arranging];
  await play(page, [...alone, ...together, losingTheMachine, blockedClose, closing, reopening], { browser });
  assert.equal(
    await page.evaluate(() => performance.timeOrigin),
    loadedAt,
    "the page was never loaded again",
  );

  const kept = await page.evaluate(() => ({ cookie: document.cookie, local: JSON.stringify(localStorage) }));
  assert.equal(kept.cookie, "");
  assert.doesNotMatch(kept.local, /berth_/);
  await button(page, "Sign out").click();
  await page.getByLabel("Owner key or operator key").waitFor();
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);
  await look(page, "sign-in");

  await page.keyboard.type(`${process.env.BERTH_KEY}\n`);
  await page.getByRole("heading", { name: "Projects" }).waitFor();
  const stored = await page.evaluate(() => JSON.stringify([sessionStorage, localStorage]));
  assert.ok(stored.includes("berth_ot_") && !stored.includes(process.env.BERTH_KEY));
} finally {
  await browser.close();
}
