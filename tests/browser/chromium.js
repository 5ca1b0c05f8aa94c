// The system's Chromium, which sends to loopback and nothing else.
//
// Before it resolves any host, even a literal address, it connects a UDP socket to a public IPv6 address
// to learn whether there is a route. That sends no packet, and no flag or feature turns it off.

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";

/** Only a test that fails waits this long. */
export const DEADLINE = 120_000;

export function launch() {
  const onPath = process.env.PATH.split(delimiter).flatMap((directory) =>
    ["chromium", "google-chrome"].map((name) => join(directory, name)),
  );
  const executablePath = process.env.CHROMIUM ?? onPath.find((path) => existsSync(path));
  if (!executablePath) {
    throw new Error("There is no chromium on PATH. `./dev test` installs it, or set CHROMIUM to its path.");
  }
  return chromium.launch({
    executablePath,
    timeout: DEADLINE,
    args: [
      "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE *.localhost, EXCLUDE 127.0.0.1",
      "--no-proxy-server",
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-sync",
      "--disable-quic",
      "--disable-gpu",
      "--no-first-run",
      // As for a user who blocks third-party cookies.
      "--test-third-party-cookie-phaseout",
    ],
  });
}
