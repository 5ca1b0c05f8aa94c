// A terminal of the project's, in xterm.js.

import type { Berth } from "@berth/client";
import type { VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { useTrouble } from "../../shared/connection";
import { asError } from "../../shared/hooks";
import { ErrorNote, Loading } from "../../shared/ui";
import type { TerminalState } from "./terminal-screen";
import "./terminal.css";

interface Props {
  berth: Berth;
  projectId: string;
  terminalId: string;
  /** Whether someone has asked for it, and so means to type. */
  wanted: boolean;
}

/** Fills its parent. */
export function TerminalView({ berth, projectId, terminalId, wanted }: Props): VNode {
  const screen = useRef<HTMLDivElement>(null);
  const [state, setState] = useState<TerminalState | Error>();
  const [attempt, setAttempt] = useState(0);
  useEffect(() => {
    const abort = new AbortController();
    const { signal } = abort;
    setState(undefined);
    // xterm.js is most of the canvas's weight, so it is loaded with the first terminal.
    import("./terminal-screen")
      .then(({ show }) => {
        if (signal.aborted || !screen.current) return;
        return show(
          screen.current,
          (options) => berth.terminal(projectId, terminalId, options),
          setState,
          signal,
        );
      })
      .catch((thrown: unknown) => signal.aborted || setState(asError(thrown)));
    return () => abort.abort();
  }, [berth, projectId, terminalId, attempt]);
  const shown = state !== undefined;
  useEffect(
    () => void (wanted && shown && screen.current?.querySelector("textarea")?.focus()),
    [wanted, shown],
  );
  useTrouble(state === "reconnecting");
  return (
    <div class="terminal-view">
      <div class="terminal-screen" ref={screen} />
      {state === undefined && <Loading>Attaching</Loading>}
      {state instanceof Error ? (
        <ErrorNote error={state} retry={() => setAttempt(attempt + 1)} />
      ) : (
        <small class="terminal-status" role="status">
          {typeof state === "number"
            ? `The program ended with status ${state}.`
            : state === "reconnecting"
              ? "Reconnecting. What you type is sent afterwards."
              : "Shift+Escape leaves the terminal."}
        </small>
      )}
    </div>
  );
}
