// Pages that are not ours, in the browser of someone who is signed in: a preview, and another site.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { api } from "../pages.js";
import { button, look, read, section, sh } from "./steps.js";

/** Runs in the outsider's page, and gives whatever worked. */
async function tryEverything({ apiUrl, canvasUrl, id }) {
  const attempts = {
    "read the project": async () =>
      (await fetch(`${apiUrl}/v1/projects/${id}`, { credentials: "include" })).ok,
    "read the reservations": async () =>
      (await fetch(`${canvasUrl}/v1/projects/${id}/reservations`, { credentials: "include" })).ok,
    // The answer is hidden, so the caller looks whether this did anything.
    "close the project": () =>
      fetch(`${apiUrl}/v1/projects/${id}/close`, {
        method: "POST",
        mode: "no-cors",
        credentials: "include",
      }).then(() => false),
    "read the canvas's storage": () => top !== window && top.sessionStorage.length >= 0,
    "steer the canvas": () => top !== window && !!(top.location.href = "about:blank"),
    "ask the tabs for the token": () =>
      new Promise((resolve) => {
        const tabs = new BroadcastChannel("berth.token");
        tabs.onmessage = () => resolve(true);
        tabs.postMessage({ type: "ask" });
        setTimeout(resolve, 500);
      }),
  };
  const worked = [];
  for (const [what, attempt] of Object.entries(attempts))
    if (
      await Promise.resolve()
        .then(attempt)
        .catch(() => false)
    )
      worked.push(what);
  return worked;
}

async function achievesNothing(frame, page, project) {
  const targets = { apiUrl: process.env.BERTH_URL, canvasUrl: new URL(page.url()).origin, id: project.id };
  assert.deepEqual(await frame.evaluate(tryEverything, targets), []);
  assert.equal((await read(project)).desired_state, "running");
}

export async function previewing(page, { project }) {
  await sh(
    project,
    `mkdir /tmp/site; cd /tmp/site; echo '<!doctype html><h1>The shop</h1>' >index.html
     python3 -m http.server --bind 127.0.0.1 8000 >/dev/null 2>&1 &`,
  );
  const card = section(page, "Previews");
  await button(card, "Preview port 8000").click();
  await card.frameLocator("iframe").getByText("The shop").waitFor();
  await look(page, "board");
  const frame = page.frames().find((frame) => frame.parentFrame());
  assert.match(frame.url(), /^http:\/\/pv-[^/]*\.localhost:\d+\/$/);
  await achievesNothing(frame, page, project);
  assert.equal((await api(`GET /v1/projects/${project.id}/previews`)).items[0].public, false);
}

/** On another port of the canvas's host, which is as near as a stranger can be. */
export async function strangers(page, { project }) {
  const canvas = new URL(page.url());
  const site = createServer((_, response) => {
    response.setHeader("content-type", "text/html");
    response.end(`<iframe src="${canvas}"></iframe><iframe src="${process.env.BERTH_URL}"></iframe>`);
  }).listen(0, "127.0.0.1");
  await once(site, "listening");
  const tab = await page.context().newPage();
  try {
    await tab.goto(`http://${canvas.hostname}:${site.address().port}`);
    const framed = tab.frames().filter((frame) => frame.parentFrame());
    assert.equal(framed.length, 2);
    for (const frame of framed) assert.equal(await frame.evaluate(() => location.protocol), "chrome-error:");
    await achievesNothing(tab, page, project);
  } finally {
    await tab.close();
    site.closeAllConnections();
    site.close();
  }
}
