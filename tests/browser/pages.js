// What the tests of both apps need: a way in, the API, and checks that hold for every screen.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import axe from "axe-core";
import { DEADLINE } from "./chromium.js";

const { BERTH_BIN, BERTH_URL, BERTH_KEY, SCREENSHOTS } = process.env;

/** `{dashboard, canvas}`, each of which signs in once. */
export function links() {
  return JSON.parse(execFileSync(BERTH_BIN, ["web", "--json"], { encoding: "utf8" }));
}

/** As the operator, unless with another `key`. `operation` is like `GET /v1/projects`. */
export async function api(operation, body, key = BERTH_KEY) {
  const [method, path] = operation.split(" ");
  const headers = { authorization: `Bearer ${key}` };
  const response = await fetch(BERTH_URL + path, { method, headers, body: body && JSON.stringify(body) });
  const text = await response.text();
  assert.ok(response.ok, `${operation}: ${response.status} ${text}`);
  return response.headers.get("content-type")?.includes("json") ? JSON.parse(text) : text;
}

/** Gives the first answer of `probe` that is truthy. */
export async function until(what, probe) {
  for (const began = Date.now(); Date.now() - began < DEADLINE;) {
    const answer = await probe();
    if (answer) return answer;
    await new Promise((resolve) => setTimeout(resolve, 50));
  }
  assert.fail(`waited in vain for: ${what}`);
}

/**
 * Fails the run if the page breaks its policy, throws, opens an alert, asks another host for anything, or has a
 * key or a token in a URL. What happens in a preview's frame is the preview's own business.
 */
export function watch(page) {
  const fail = (what) => {
    console.error(`on ${page.url()}: ${what}`);
    process.exitCode = 1;
  };
  const isPreview = (text) => /\/\/pv-[^/]*\.localhost/.test(text);
  page.setDefaultTimeout(DEADLINE);
  page.on("pageerror", (error) => isPreview(error.stack ?? "") || fail(error.stack));
  page.on("console", (message) => {
    const violates =
      /Content.Security.Policy/i.test(message.text()) && !/frame-ancestors/.test(message.text());
    if (violates && !isPreview(message.location().url)) fail(message.text());
  });
  page.on("dialog", (dialog) => {
    if (dialog.type() !== "beforeunload") fail(`a script ran, and said: ${dialog.message()}`);
    void dialog.accept();
  });
  page.on("request", (request) => {
    const { protocol, hostname } = new URL(request.url());
    if (protocol.startsWith("http") && !/^(127\.0\.0\.1|(.*\.)?localhost)$/.test(hostname))
      fail(`it asked ${hostname}`);
    if (request.url().includes(BERTH_KEY) || /berth_(ak|ok|ot|pt|op)_/.test(request.url()))
      fail("a URL holds a key");
  });
  return page;
}

/** What is on the screen passes axe in light, in dark and on a phone, and does not overflow sideways. */
export async function inspect(page, name) {
  const desk = page.viewportSize();
  // The policy does not apply to what the debugger evaluates.
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(axe.source);
  for (const [look, colorScheme, size, runOnly] of [
    ["dark", "dark", desk, ["color-contrast"]],
    ["phone", "light", { width: 375, height: 740 }],
    ["light", "light", desk],
  ]) {
    await page.emulateMedia({ colorScheme, reducedMotion: "reduce" });
    await page.setViewportSize(size);
    const { violations, overflow } = await page.evaluate(async (runOnly) => {
      await new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)));
      const options = {
        iframes: false,
        preload: false,
        resultTypes: ["violations"],
        ...(runOnly && { runOnly }),
      };
      const { violations } = await window.axe.run(document, options);
      return {
        violations,
        overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
      };
    }, runOnly);
    if (SCREENSHOTS)
      await page.screenshot({ path: join(SCREENSHOTS, `${name}-${look}.png`), caret: "initial" });
    const serious = violations
      .filter(({ impact }) => impact === "serious" || impact === "critical")
      .flatMap(({ id, nodes }) =>
        nodes.map((node) => `${id}: ${node.html.slice(0, 200)} ${node.failureSummary}`),
      );
    assert.deepEqual(serious, [], `${name}, ${look}`);
    assert.ok(overflow <= 0, `${name}, ${look}: it is ${overflow} px too wide`);
  }
}
