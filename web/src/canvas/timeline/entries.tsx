// The timeline's events, as they are read.

import { is, type Schemas, type TimelineEvent } from "@berth/client";
import type { VNode } from "preact";
import { shortCommit, words } from "../../shared/format";
import { Badge, ErrorNote, Note, Prose, State } from "../../shared/ui";
import { useWorkspace } from "../workspace";
import { Artifact } from "./artifact";

/** Joins the pieces of a message, and gives a tool call its latest state in the place of its first. */
export function fold(events: TimelineEvent[]): TimelineEvent[] {
  const folded: TimelineEvent[] = [];
  const places = new Map<string, number>();
  for (const event of events) {
    const kind = is(event, "tool_call") ? event.payload.call : event.type;
    const key = `${event.request_id} ${kind}`;
    const place = places.get(key) ?? folded.length;
    const before = folded[place];
    if (before && is(before, "message") && is(event, "message"))
      folded[place] = { ...before, payload: { text: before.payload.text + event.payload.text } };
    else folded[place] = before ? { ...before, payload: event.payload } : event;
    if (event.type === "message" || event.type === "tool_call") places.set(key, place);
    if (event.type !== "message") places.delete(`${event.request_id} message`);
  }
  return folded;
}

export function Entry({ event }: { event: TimelineEvent }): VNode {
  if (is(event, "message")) return <p class="said">{event.payload.text}</p>;
  if (is(event, "artifact")) return <Artifact artifact={event.payload} />;
  if (is(event, "notice"))
    return (
      <Note>
        <Prose text={event.payload.detail} />
      </Note>
    );
  if (is(event, "command")) {
    const { command, output, truncated, exit_code } = event.payload;
    return (
      <pre>
        <span class="muted command">$ {command}</span>
        {truncated && "…\n"}
        {output.trimEnd()}
        {!!exit_code && <span class="muted command">Exit status {exit_code}</span>}
      </pre>
    );
  }
  if (is(event, "tool_call")) {
    const { title, paths, state } = event.payload;
    return (
      <p class="muted">
        {title} <code>{paths.filter((path) => !title.includes(path)).join(", ")}</code>{" "}
        {/* A call counts as running while it waits for approval, so only its request says whether it runs. */}
        {state === "failed" && <State state={state} />}
      </p>
    );
  }
  if (is(event, "diff")) {
    const { path, added, removed } = event.payload;
    return (
      <p>
        <code>{path}</code> <Badge tone="good">+{added}</Badge> <Badge tone="bad">−{removed}</Badge>
      </p>
    );
  }
  if (is(event, "approval.requested"))
    return (
      <p>
        Asks for approval: <code>{asked(event.payload)}</code>
      </p>
    );
  if (is(event, "approval.decided")) {
    const { state, decided_by } = event.payload;
    return (
      <p class="muted clip" title={asked(event.payload)}>
        {words(state)}
        {state !== "withdrawn" && ` by ${decided_by?.name ?? "a rule"}`}: <code>{asked(event.payload)}</code>
      </p>
    );
  }
  if (is(event, "request.queued"))
    return (
      <p class="said">
        <span class="muted">From {event.payload.created_by.name}:</span> {event.payload.prompt}
      </p>
    );
  if (is(event, "reservation.bypassed")) {
    const { writer, holder, paths, truncated } = event.payload;
    return (
      <Note tone="warn">
        {writer?.name ?? "Someone"} changed what {holder.name} holds: <code>{paths.join(", ")}</code>
        {truncated && " and more"}
      </Note>
    );
  }
  if (is(event, "checkpoint.saved", "checkpoint.pushed"))
    return (
      <p class="muted">
        {words(event.type)} <code>{shortCommit(event.payload.commit)}</code>
      </p>
    );
  // A request's reason is a fault, and the lifecycle's only a code.
  const { reason } = event.payload as { reason?: Schemas["Fault"] | string | null };
  return (
    <p class="muted">
      {words(event.type)}
      {reason && ": "}
      {reason && <Prose text={typeof reason === "string" ? words(reason) : reason.detail} />}
    </p>
  );
}

function asked({ command, title, paths }: Schemas["Approval"]): string {
  return command ?? [title, ...paths.filter((path) => !title.includes(path))].join(" ");
}

export function Earlier(): VNode | null {
  const { earlier } = useWorkspace().timeline;
  if (!earlier) return null;
  return (
    <>
      <ErrorNote error={earlier.error} />
      <button class="small quiet" aria-busy={earlier.busy} onClick={() => earlier.run()}>
        Show earlier events
      </button>
    </>
  );
}
