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

  const connection = attach({
    signal,
    onConnection: tell,
    onOutput: (bytes) => terminal.write(bytes),
    // After what was written for the old size.
    onResize: (columns, rows) => terminal.write("", () => terminal.resize(columns, rows)),
    onSkipped: () => terminal.write("\x1bc[Some output was skipped.]\r\n"),
  });
  // A replayed query would be answered as if it were new, and by every viewer, so only the one in use speaks.
  const isInUse = (): boolean => parent.matches(":focus-within");
  terminal.onData((text) => isInUse() && connection.write(text));
  terminal.onBinary(
    (text) => isInUse() && connection.write(Uint8Array.from(text, (byte) => byte.charCodeAt(0))),
  );

  // The size is shared, and follows whoever last resized their card or entered it.
  const claimSize = (): void => {
    const size = parent.clientHeight > 0 ? fit.proposeDimensions() : undefined;
    if (!size || !(size.cols > 0 && size.rows > 0)) return;
    const [columns, rows] = [Math.min(size.cols, LARGEST_SIDE), Math.min(size.rows, LARGEST_SIDE)];
    terminal.resize(columns, rows);
    connection.resize(columns, rows);
  };
  const observer = new ResizeObserver(claimSize);
  observer.observe(parent);
  parent.addEventListener("focusin", claimSize, { signal });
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
