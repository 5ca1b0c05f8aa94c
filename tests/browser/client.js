// The package that `npm pack` makes, as a program of someone else's would use it.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { api, until } from "./pages.js";

const root = fileURLToPath(new URL("../..", import.meta.url));
const [home, web] = [mkdtempSync(join(tmpdir(), "client-")), join(root, "web")];
const run = (program, words, cwd = home) => execFileSync(program, words, { cwd, encoding: "utf8" });

// Installed by hand, since a test asks no registry for anything.
const installed = join(home, "node_modules/@berth/client");
const flags = [
  "--offline",
  "--no-update-notifier",
  "--silent",
  "--workspace",
  "client",
  "--pack-destination",
  home,
];
const tarball = run("npm", ["pack", ...flags], web).trim();
mkdirSync(installed, { recursive: true });
run("tar", ["--extract", "--file", tarball, "--strip-components", "1", "--directory", installed]);
for (const name of Object.keys(JSON.parse(readFileSync(join(installed, "package.json"))).dependencies)) {
  symlinkSync(join(web, "node_modules", name), join(home, "node_modules", name));
}

const [, example] = /```js\n(.*?)```/s.exec(readFileSync(join(root, "docs/client.md"), "utf8"));
writeFileSync(join(home, "example.mjs"), example);
const said = run("node", ["example.mjs"]);
assert.match(said, /^request\.queued\n.*^hi\n.*^request\.completed\n/ms);
run("sh", ["-c", `${/^git clone .*/m.exec(said)[0]} --quiet clone`]);
assert.equal(readFileSync(join(home, "clone/hello.txt"), "utf8"), "hi\n");

// Its types come with it, and are not `any`.
const misuse = '// @ts-expect-error\nawait berth.api.POST("/v1/projects", { body: { canvas_id: 1 } });';
writeFileSync(
  join(home, "typed.mts"),
  `declare const process: { env: Record<"BERTH_URL" | "BERTH_KEY", string> };\n${example}${misuse}`,
);
const strictly = [
  "--noEmit",
  "--strict",
  "--skipLibCheck",
  "--target",
  "es2022",
  "--module",
  "nodenext",
  "typed.mts",
];
run(join(web, "node_modules/.bin/tsc"), strictly);

const { Berth, BerthError, is, ok } = await import(join(installed, "dist/index.js"));

/** A way to `url` whose connections can be cut. */
async function cable(url) {
  const sockets = new Set();
  const proxy = createServer((near) => {
    const far = connect(new URL(url).port, "127.0.0.1");
    for (const socket of [near, far]) sockets.add(socket.unref().on("error", () => {}));
    near.pipe(far).pipe(near);
  });
  await once(proxy.listen(0, "127.0.0.1").unref(), "listening");
  return {
    url: `http://127.0.0.1:${proxy.address().port}`,
    cut: () => sockets.forEach((socket) => socket.destroy()),
  };
}

const { id } = await api("POST /v1/projects?wait=true&timeout_seconds=120", { canvas_id: "streams" });
const [toApi, toArbiter] = [await cable(process.env.BERTH_URL), await cable(process.env.ARBITER_URL)];
const minted = [];
const mint = async () => {
  // The first soon expires.
  const wanted = { subject: "me", name: "Me", role: "member", ttl_seconds: minted.length ? 3600 : 3 };
  minted.push(await api(`POST /v1/projects/${id}/tokens`, wanted));
  return minted.at(-1).token;
};
const berth = new Berth({ url: toApi.url, token: mint });
const [arbiter, params] = [berth.arbiter(toArbiter.url), { path: { id } }];
const { id: agent_id } = await api(`POST /v1/projects/${id}/agents`, { name: "a", runtime: "shell" });
const { id: terminalId } = await api(`POST /v1/projects/${id}/terminals`, { command: ["sh"] });

const [stop, states, events] = [new AbortController(), [], []];
const options = { signal: stop.signal, onConnection: (state) => states.push(state) };
let [held, screen] = [undefined, ""];
const terminal = berth.terminal(id, terminalId, {
  ...options,
  onOutput: (bytes) => (screen += Buffer.from(bytes)),
});
const following = Promise.all([
  (async () => {
    for await (const event of berth.timeline(id, options)) events.push(event);
  })(),
  (async () => {
    for await (held of arbiter.reservations(id, options));
  })(),
]);

const troubles = [
  () => until("the first token to expire", () => minted.length === 2),
  () => [toApi, toArbiter].forEach(({ cut }) => cut()),
  () => api(`DELETE /v1/projects/${id}/tokens?subject=me`),
];
for (const [round, trouble] of troubles.entries()) {
  const connections = () => states.filter((state) => state === "live").length;
  const before = connections();
  await trouble();
  await api(`POST /v1/projects/${id}/requests`, { agent_id, prompt: `echo round ${round}` });
  await until("all three to be back", () => connections() >= before + 3);
  terminal.write(`echo sum $((${round} + 100))\n`);
  await ok(arbiter.api.POST("/v1/projects/{id}/reservations", { params, body: { paths: [`file${round}`] } }));
  await until("the terminal", () => screen.includes(`sum ${round + 100}`));
  await until("the reservation", () => held?.items.some(({ paths }) => paths[0] === `file${round}`));
  await until("the timeline", () =>
    events.some((it) => is(it, "command") && it.payload.output.includes(`round ${round}`)),
  );
}
assert.deepEqual(
  events.map((event) => event.id),
  events.map((_, index) => index + 1),
);
assert.deepEqual(screen.match(/sum 1\d\d/g), ["sum 100", "sum 101", "sum 102"]);
assert.equal(minted.length, 3, "one new token serves all that were refused the old one");
assert.ok(states.includes("reconnecting"));
terminal.write("exit 7\n");
assert.equal(await terminal.ended, 7);
stop.abort();
await following;

const name = "a #?%/é <b>.txt";
const { etag } = await berth.writeFile(id, name, "one", { ifMatch: null });
await berth.writeFile(id, name, "two", { ifMatch: etag });
await assert.rejects(berth.writeFile(id, name, "three", { ifMatch: etag }), {
  status: 412,
  code: "precondition_failed",
});
assert.equal(await (await berth.readFile(id, name)).text(), "two");
assert.deepEqual(
  (await berth.listFiles(id, "a #?%")).items.map((entry) => entry.name),
  ["é <b>.txt"],
);
await assert.rejects(berth.deleteFile(id, "../../x"), { code: "invalid_path" });
const operator = new Berth({ url: process.env.BERTH_URL, token: process.env.BERTH_KEY });
await assert.rejects(operator.writeFile(id, "file2", ""), (error) => error.conflicts[0].holder.name === "Me");

// What no second try would mend ends a stream.
const stale = new Berth({ url: toApi.url, token: minted[0].token });
await assert.rejects(
  stale.timeline(id).next(),
  (error) => error instanceof BerthError && error.status === 401,
);
await assert.rejects(berth.timeline(id, { cursor: 1e6 }).next(), { code: "cursor_unknown" });
