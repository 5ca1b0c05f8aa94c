// Previews in Chromium. The e2e suite starts the server and the apps, and describes them on standard input.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { DEADLINE, launch } from "./chromium.js";

const { project, key, vite, app } = await json(process.stdin);

async function post(path, body) {
  const headers = { authorization: `Bearer ${key}` };
  const response = await fetch(project + path, { method: "POST", headers, body: JSON.stringify(body) });
  assert.ok(response.ok, `${path}: ${response.status}`);
  return response.json();
}

const link = async (preview) => (await post(`/previews/${preview.id}/link`, {})).url;

/** Loads a canvas, which is on another site than the previews, with a frame for each. */
async function frames(page, ...previews) {
  const links = await Promise.all(previews.map(link));
  const html = links.map((url, index) => `<iframe name="${index}" src="${url}"></iframe>`).join("");
  const canvas = createServer((_, response) => response.setHeader("content-type", "text/html").end(html));
  await once(canvas.listen(0, "127.0.0.1").unref(), "listening");
  await page.goto(`http://127.0.0.1:${canvas.address().port}/`);
  return links.map((_, index) => page.frame(String(index)));
}

/** Ask before the page loads. Vite tells of an edit only those who are connected. */
const viteConnects = (page) => page.waitForEvent("console", (message) => message.text() === "[vite] connected.");

async function reloadsHot(frame, text) {
  await frame.locator("#label").filter({ hasText: /./ }).waitFor();
  assert.equal(frame.url(), `${vite.origin}/`);
  assert.equal(await frame.evaluate(() => document.cookie + document.referrer), "");
  await frame.locator("button").dblclick();
  const loadedAt = await frame.evaluate(() => performance.timeOrigin);

  // One write, so that Vite never sees an empty file.
  const stdin = `export default "${text}";`.padEnd(80);
  await post("/exec", { command: ["dd", "of=label.js", "conv=notrunc"], stdin });
  await frame.getByText(text).waitFor();
  assert.equal(await frame.locator("button").textContent(), "2");
  assert.equal(await frame.evaluate(() => performance.timeOrigin), loadedAt);
}

/** Sends `origin` every kind of request that a page can, and gives when each is answered. */
function call({ origin, name }) {
  const url = (kind) => `${origin}/${name}-${kind}`;
  const ended = (target) => new Promise((done) => (target.onload = target.onerror = target.onopen = done));
  const element = (tag) => ended(document.body.appendChild(Object.assign(document.createElement(tag), { src: url(tag) })));
  const send = (method) => fetch(url(method), { method, mode: "no-cors", credentials: "include" }).catch(() => {});
  const socket = ended(new WebSocket(url("socket").replace("http", "ws")));
  return Promise.all([send("GET"), send("POST"), element("img"), element("iframe"), socket]).then(() => {});
}

const browser = await launch();
try {
  const context = await browser.newContext();
  context.setDefaultTimeout(DEADLINE);
  const page = await context.newPage();

  const [[viteFrame, appFrame]] = await Promise.all([frames(page, vite, app), viteConnects(page)]);
  await reloadsHot(viteFrame, "edited in a frame");
  const cookies = await context.cookies();
  assert.deepEqual(cookies.map((cookie) => cookie.partitionKey), ["http://127.0.0.1", "http://127.0.0.1"]);

  // The two frames share the canvas's cookie jar, so only Berth keeps one from using the other.
  await appFrame.getByText("The app").waitFor();
  await viteFrame.evaluate(call, { origin: app.origin, name: "neighbour" });
  await viteFrame.frameLocator("iframe").getByText("Another origin may not use").waitFor();
  await page.evaluate(call, { origin: app.origin, name: "canvas" });
  await appFrame.evaluate(call, { origin: app.origin, name: "own" });
  const seen = await appFrame.evaluate(async () => (await fetch("/seen")).json());
  const kinds = ["GET", "POST", "iframe", "img", "socket"];
  assert.deepEqual(seen.filter((path) => path.includes("-")).sort(), kinds.map((kind) => `/own-${kind}`));

  await page.goto(app.origin);
  await page.getByText("This preview is private").waitFor();
  await page.goto(`${await link(app)}#part`, { waitUntil: "commit" });
  await page.getByText("The app").waitFor();
  assert.equal(page.url(), `${app.origin}/#part`);
  await page.reload();
  await page.getByText("The app").waitFor();

  await Promise.all([viteConnects(page), page.goto(await link(vite), { waitUntil: "commit" })]);
  await reloadsHot(page, "edited in a tab");

  await page.evaluate((url) => void (location = url), `${app.origin}/?from=elsewhere`);
  await page.getByText("Another site sent you").waitFor();
  await page.getByRole("link").click();
  await page.getByText("The app").waitFor();
} finally {
  await browser.close();
}
