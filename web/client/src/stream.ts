// Server-sent events, followed across broken connections and expired tokens.

import { createParser, type EventSourceMessage } from "eventsource-parser";
import { BerthError, unreachable } from "./error.js";
import { type FollowOptions, network, Retries } from "./reconnect.js";
import type { Transport } from "./transport.js";
import type { Problem } from "./types.js";

/** The server sends a comment every 15 s, so a connection that is silent for this long is dead. */
const LONGEST_SILENCE_MS = 45_000;

/** The data of each event but `ready`. It resumes after the last id that it saw. */
export async function* follow<T>(
  transport: Transport,
  path: string,
  options: FollowOptions,
): AsyncGenerator<T> {
  const retries = new Retries(options);
  let lastId: string | undefined;
  while (!options.signal?.aborted) {
    try {
      for await (const { id, event, data } of connect(transport, path, lastId, options.signal, retries)) {
        if (event === "error") throw new BerthError(JSON.parse(data) as Problem);
        lastId = id ?? lastId;
        if (event !== "ready") yield JSON.parse(data) as T;
        if (options.signal?.aborted) return;
      }
    } catch (error) {
      await retries.after(error);
    }
  }
}

/** One connection's events. It ends only in an error. */
async function* connect(
  transport: Transport,
  path: string,
  lastId: string | undefined,
  signal: AbortSignal | undefined,
  retries: Retries,
): AsyncGenerator<EventSourceMessage> {
  const connection = new AbortController();
  const hangUp = (): void => connection.abort();
  const patiently = async <T>(step: Promise<T>): Promise<T> => {
    const timer = setTimeout(hangUp, LONGEST_SILENCE_MS);
    try {
      return await step;
    } catch (error) {
      throw error instanceof BerthError ? error : unreachable(error);
    } finally {
      clearTimeout(timer);
    }
  };
  signal?.addEventListener("abort", hangUp);
  network.addEventListener?.("offline", hangUp);
  try {
    const headers = { accept: "text/event-stream", ...(lastId && { "last-event-id": lastId }) };
    const response = await patiently(transport.fetch(path, { headers, signal: connection.signal }));
    const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
    if (!reader || !response.headers.get("content-type")?.startsWith("text/event-stream"))
      throw unreachable();
    retries.connected();
    const events: EventSourceMessage[] = [];
    const parser = createParser({ onEvent: (event) => events.push(event) });
    for (;;) {
      const { value } = await patiently(reader.read());
      if (value === undefined) throw unreachable();
      parser.feed(value);
      yield* events.splice(0);
    }
  } finally {
    hangUp();
    signal?.removeEventListener("abort", hangUp);
    network.removeEventListener?.("offline", hangUp);
  }
}
