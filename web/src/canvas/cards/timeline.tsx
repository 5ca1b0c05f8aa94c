// All that happened in the project, in one order.

import { is } from "@berth/client";
import type { VNode } from "preact";
import { useMemo } from "preact/hooks";
import { Empty, Loading } from "../../shared/ui";
import { clock, Scroll } from "../pieces";
import { Earlier, Entry, fold } from "../timeline/entries";
import { useWorkspace } from "../workspace";

export function Timeline(): VNode {
  const { timeline, agents } = useWorkspace();
  const { events } = timeline;
  const lines = useMemo(() => {
    const names = new Map(agents.data?.map(({ id, name }) => [id, name]));
    return fold(events).map((event) => {
      if (is(event, "agent.created", "agent.updated", "agent.deleted"))
        names.set(event.payload.id, event.payload.name);
      return (
        <li key={event.id}>
          <time class="muted" dateTime={event.at}>
            {clock(event.at)}
          </time>
          <div>
            {event.agent_id && (
              <small class="speaker">{names.get(event.agent_id) ?? "A deleted agent"}</small>
            )}
            <Entry event={event} />
          </div>
        </li>
      );
    });
  }, [events, agents.data]);
  if (!lines.length) return timeline.connected ? <Empty title="Nothing has happened lately" /> : <Loading />;
  return (
    <Scroll label="Events" follow>
      <Earlier />
      <ol class="events">{lines}</ol>
    </Scroll>
  );
}
