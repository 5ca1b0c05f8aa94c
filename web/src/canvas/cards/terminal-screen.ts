// xterm.js, joined to a terminal's connection.

import type { Connection, TerminalConnection, TerminalOptions } from "@berth/client";
import { FitAddon } from "@xterm/addon-fit";
import { Terminal } from "@xterm/xterm";
import "@xterm/xterm/css/xterm.css";
import { withoutInlineStyles } from "./terminal-styles";

/** A number is the program's exit code. */
export type TerminalState = Connection | number;

const LARGEST_SIDE = 1000;

/** Until the program ends, or `signal` takes it off the page. */
export async function show(
  parent: HTMLElement,
  attach: (options: TerminalOptions) => TerminalConnection,
  tell: (state: TerminalState) => void,
  signal: AbortSignal,
): Promise<void> {
  const terminal = new Terminal({
    fontFamily: getComputedStyle(parent).getPropertyValue("--mono"),
    fontSize: 13,
    scrollback: 5000,
    minimumContrastRatio: 4.5,
    theme: { background: "#0e1014", foreground: "#e8eaee" },
  });
  const fit = new FitAddon();
  terminal.loadAddon(fit);
  withoutInlineStyles(() => terminal.open(parent), signal);
  // Tab is the shell's, so the keyboard needs another way out.
  terminal.attachCustomKeyEventHandler((event) => {
    if (!(event.key === "Escape" && event.shiftKey)) return true;
    focusAfter(parent);
    return false;
  });

  /** Pieces of the replay that xterm.js has yet to read. */
  let replaying = 0;
  const connection = attach({
    signal,
    onConnection: tell,
    onOutput: (bytes, replayed) => {
      replaying += Number(replayed);
      terminal.write(bytes, () => (replaying -= Number(replayed)));
    },
    // After what was written for the old size.
    onResize: (columns, rows) => terminal.write("", () => terminal.resize(columns, rows)),
    onSkipped: () => terminal.write("\x1bc[Some output was skipped.]\r\n"),
  });
  // Every viewer would answer a program's query, so only the one in use speaks, and not to a replayed one.
  const isInUse = (): boolean => parent.matches(":focus-within");
  terminal.onData((text) => isInUse() && !(replaying && text.startsWith("\x1b")) && connection.write(text));
  terminal.onBinary(
    (text) => isInUse() && connection.write(Uint8Array.from(text, (byte) => byte.charCodeAt(0))),
  );

  // The size is shared, and follows whoever last entered the terminal or typed in it, also when they resize their card.
  let entered = false;
  const claimSize = (): void => {
    if (!(entered ||= isInUse())) return;
    const size = parent.clientHeight > 0 ? fit.proposeDimensions() : undefined;
    if (!size || !(size.cols > 0 && size.rows > 0)) return;
    const [columns, rows] = [Math.min(size.cols, LARGEST_SIDE), Math.min(size.rows, LARGEST_SIDE)];
    if (columns === terminal.cols && rows === terminal.rows) return;
    terminal.resize(columns, rows);
    connection.resize(columns, rows);
  };
  const observer = new ResizeObserver(claimSize);
  observer.observe(parent);
  parent.addEventListener("focusin", claimSize, { signal });
  terminal.onKey(claimSize);
  signal.addEventListener("abort", () => {
    observer.disconnect();
    terminal.dispose();
  });

  const exitCode = await connection.ended;
  if (exitCode !== undefined) tell(exitCode);
}

function focusAfter(element: HTMLElement): void {
  const all = [
    ...document.querySelectorAll<HTMLElement>("a[href], button, input, select, textarea, [tabindex='0']"),
  ];
  const others = all.filter(
    (other) => !element.contains(other) && !other.matches(":disabled") && other.offsetParent,
  );
  const follows = (other: HTMLElement): number =>
    element.compareDocumentPosition(other) & Node.DOCUMENT_POSITION_FOLLOWING;
  (others.find(follows) ?? others[0])?.focus();
}
