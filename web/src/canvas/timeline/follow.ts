// The one stream of events that a board has.

import { type Berth, BerthError, ok, type TimelineEvent } from "@berth/client";
import { useEffect, useRef, useState } from "preact/hooks";
import { type Action, useAction, useStream } from "../../shared/hooks";

const PAGE = 500;
/** Of a board that stays open, and beyond those that were asked for. */
const MOST_KEPT = 2000;
/** A burst of events is drawn once. */
const GATHER_MS = 40;

export interface Timeline {
  /** The latest ones, in order and without a gap. */
  events: TimelineEvent[];
  connected: boolean;
  /** Why it has stopped for good. */
  error: Error | undefined;
  restart: () => void;
  /** Loads a page before the first. Absent when there is none. */
  earlier: Action<[]> | undefined;
}

export function useTimeline(berth: Berth, id: string): Timeline {
  const [events, setEvents] = useState<TimelineEvent[]>([]);
  const [run, setRun] = useState(() => ({ cursor: undefined as number | undefined, kept: MOST_KEPT }));
  const [oldest, setOldest] = useState(1);
  const gathered = useRef<TimelineEvent[]>([]);
  const draw = (): void => {
    const fresh = gathered.current.splice(0);
    setEvents((old) => [...old, ...fresh].slice(-run.kept));
  };
  const stream = useStream(
    (options) =>
      berth.timeline(id, { ...options, ...(run.cursor ? { cursor: run.cursor } : { last: PAGE }) }),
    [berth, id, run],
    (event) => {
      run.cursor = event.id;
      if (gathered.current.push(event) === 1) setTimeout(draw, GATHER_MS);
    },
  );
  const restart = (): void => {
    gathered.current = [];
    setEvents([]);
    setRun({ cursor: undefined, kept: MOST_KEPT });
  };
  const error = stream.state === "failed" ? stream.error : undefined;
  const lostItsPlace = error instanceof BerthError && error.status === 410;
  useEffect(() => void (lostItsPlace && restart()), [lostItsPlace]);

  const first = events[0]?.id ?? 1;
  const earlier = useAction(async () => {
    const page = (cursor: number) => {
      const query = { cursor: cursor > 0 ? String(cursor) : undefined, limit: PAGE };
      return ok(berth.api.GET("/v1/projects/{id}/events", { params: { path: { id }, query } }));
    };
    const answer = await page(first - PAGE - 1).catch((thrown: unknown) => {
      // Fewer than a page are left, so the oldest page has them all.
      if (thrown instanceof BerthError && thrown.status === 410) return page(0);
      throw thrown;
    });
    const items = typeof answer === "string" ? [] : answer.items.filter((event) => event.id < first);
    if (items.length < PAGE) setOldest(items[0]?.id ?? first);
    run.kept += PAGE;
    setEvents((old) => (old[0]?.id === first ? [...items, ...old] : old));
  });
  return {
    events,
    connected: stream.connections > 0,
    error: lostItsPlace ? undefined : error,
    restart,
    earlier: first > oldest ? earlier : undefined,
  };
}
