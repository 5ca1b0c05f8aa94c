// A project's lifecycle events, newest first.

import type { Schemas } from "@berth/client";
import type { VNode } from "preact";
import { useRef, useState } from "preact/hooks";
import { words } from "../../shared/format";
import { useStream } from "../../shared/hooks";
import { useSession } from "../../shared/session";
import { Ago, ErrorNote, Loading } from "../../shared/ui";

const AT_FIRST = 8;
const KEPT = 500;

export function Events({ id, onEvent }: { id: string; onEvent: () => void }): VNode {
  const { berth } = useSession();
  const [events, setEvents] = useState<Schemas["Event"][]>([]);
  const [all, setAll] = useState(false);
  const cursor = useRef(0);
  const stream = useStream(
    (options) => berth.events({ ...options, project_id: id, cursor: cursor.current }),
    [berth, id],
    (event) => {
      cursor.current = event.id;
      setEvents((earlier) => [event, ...earlier].slice(0, KEPT));
      onEvent();
    },
  );
  return (
    <div>
      <h3>Events</h3>
      {stream.state === "failed" && <ErrorNote error={stream.error} />}
      {events.length === 0 && stream.state === "live" && (
        <p class="muted">None within the time that events are kept.</p>
      )}
      {events.length === 0 && stream.state === "connecting" && <Loading />}
      <ol class="rows" aria-label="Events">
        {events.slice(0, all ? KEPT : AT_FIRST).map(({ id, type, at, payload }) => (
          <li key={id}>
            <span class="grow">
              {words(type.replace(/^project\./, ""))} <small class="muted">{particulars(payload)}</small>
            </span>
            <span class="muted">
              <Ago time={at} />
            </span>
          </li>
        ))}
      </ol>
      {events.length > AT_FIRST && (
        <button type="button" class="small" onClick={() => setAll(!all)}>
          {all ? "Show fewer" : `Show the last ${events.length}`}
        </button>
      )}
    </div>
  );
}

function particulars({ stage, reason }: Record<string, unknown>): string {
  return [stage, reason].flatMap((part) => (typeof part === "string" ? words(part) : [])).join(": ");
}
