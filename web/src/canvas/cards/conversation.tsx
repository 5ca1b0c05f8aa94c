// An agent's requests, each with what came of it.

import { is, ok, type Schemas, type TimelineEvent } from "@berth/client";
import type { VNode } from "preact";
import { useMemo } from "preact/hooks";
import { useAction, useLoad } from "../../shared/hooks";
import { FaultNote } from "../../shared/project";
import { Empty, ErrorNote, Loading, State } from "../../shared/ui";
import { clock, Scroll } from "../pieces";
import { Earlier, Entry, fold } from "../timeline/entries";
import { useReloadOn, useWorkspace } from "../workspace";

const OPEN = ["running", "awaiting_approval", "queued"] as const;

interface Turn {
  id: string;
  /** Unknown if it began before the events that are loaded, and has ended. */
  request?: Schemas["AgentRequest"];
  state?: string;
  reason?: Schemas["Fault"] | null;
  events: TimelineEvent[];
}

function turnsOf(events: TimelineEvent[], open: Schemas["AgentRequest"][]): Turn[] {
  const turns = new Map<string, Turn>();
  for (const event of events) {
    if (!event.request_id) continue;
    const turn = turns.get(event.request_id) ?? { id: event.request_id, events: [] };
    turns.set(turn.id, turn);
    if (is(event, "request.queued")) turn.request = event.payload;
    if (event.type.startsWith("request.")) {
      turn.state = event.type.slice("request.".length);
      turn.reason = (event.payload as Pick<Turn, "reason">).reason;
    } else if (event.type !== "approval.requested") turn.events.push(event);
  }
  for (const request of open)
    turns.set(request.id, {
      id: request.id,
      request,
      state: request.state,
      events: [],
      ...turns.get(request.id),
    });
  return [...turns.values()];
}

export function Conversation({ agent }: { agent: Schemas["Agent"] }): VNode {
  const { berth, id, timeline } = useWorkspace();
  const { events, connected, earlier } = timeline;
  const partial = !!earlier;
  // A long request may have begun before the events that are loaded, and must still be there to cancel.
  const open = useLoad(
    async (signal) => {
      const found = [];
      for (const state of partial ? OPEN : []) {
        const params = { path: { id }, query: { agent_id: agent.id, state, limit: 200 } };
        found.push(...(await ok(berth.api.GET("/v1/projects/{id}/requests", { params, signal }))).items);
      }
      return found;
    },
    [berth, id, agent.id, partial],
  );
  useReloadOn(timeline, /^request\./, open.reload);
  const turns = useMemo(() => {
    const own = events.filter((event) => event.agent_id === agent.id);
    return turnsOf(own, open.data ?? []).map((turn) => <Request key={turn.id} turn={turn} />);
  }, [events, agent.id, open.data]);
  if (!connected) return <Loading />;
  if (!turns.length && !partial)
    return <Empty title="No requests yet">What it does appears here, for everyone.</Empty>;
  return (
    <Scroll label={`Conversation with ${agent.name}`} follow>
      <Earlier />
      {turns}
    </Scroll>
  );
}

function Request({ turn: { id: requestId, request, state, reason, events } }: { turn: Turn }): VNode {
  const { berth, id } = useWorkspace();
  const cancel = useAction(() => {
    const params = { path: { id, request: requestId }, query: { wait: true } };
    return ok(berth.api.POST("/v1/projects/{id}/requests/{request}/cancel", { params }));
  });
  return (
    <article class="turn">
      {request && (
        <div class="prompt">
          <small class="muted">
            {request.created_by.name}, {clock(request.created_at)}
          </small>
          <p class="said">{request.prompt}</p>
        </div>
      )}
      {fold(events).map((event) => (
        <Entry key={event.id} event={event} />
      ))}
      {reason && state === "failed" && <FaultNote fault={reason} tone="bad" />}
      <ErrorNote error={cancel.error} />
      <div class="row">
        {state && <State state={state} />}
        {OPEN.some((open) => open === state) && (
          <button class="small quiet" aria-busy={cancel.busy} onClick={() => cancel.run()}>
            Cancel
          </button>
        )}
      </div>
    </article>
  );
}
