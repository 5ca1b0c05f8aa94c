// Loading, following and acting, each with its waiting and failing states.

import { BerthError, type FollowOptions, type Page } from "@berth/client";
import { type Inputs, useCallback, useEffect, useRef, useState } from "preact/hooks";
import { useTrouble } from "./connection";

const RETRY_MS = 3000;

export interface Load<T> {
  /** It stays while it is loaded again, and when that fails. */
  data: T | undefined;
  error: Error | undefined;
  /** Many calls during one load cost one more. */
  reload: () => void;
}

export function asError(thrown: unknown): Error {
  return thrown instanceof Error ? thrown : new Error(String(thrown));
}

/**
 * Loads anew, from nothing, when `inputs` change. It loads again `everyMs` after each answer while the tab is
 * visible, and by itself after an error that may pass.
 */
export function useLoad<T>(
  load: (signal: AbortSignal) => Promise<T>,
  inputs: Inputs,
  everyMs?: number,
): Load<T> {
  // eslint-disable-next-line react-hooks/exhaustive-deps -- the rule checks the caller's list instead
  const current = useCallback(load, inputs);
  const [state, setState] = useState<{ of: unknown; data?: T; error?: Error }>();
  const reloader = useRef(() => {});
  useEffect(() => {
    const abort = new AbortController();
    let [busy, again, timer] = [false, false, 0];
    const run = async (): Promise<void> => {
      clearTimeout(timer);
      if (busy) return void (again = true);
      [busy, again] = [true, false];
      let pause = everyMs;
      try {
        const data = await current(abort.signal);
        if (!abort.signal.aborted) setState({ of: current, data });
      } catch (thrown) {
        if (abort.signal.aborted) return;
        setState((old) => ({
          of: current,
          data: old?.of === current ? old.data : undefined,
          error: asError(thrown),
        }));
        if (thrown instanceof BerthError && thrown.passing) pause = Math.min(pause ?? RETRY_MS, RETRY_MS);
      }
      busy = false;
      if (abort.signal.aborted) return;
      if (again) void run();
      else if (pause !== undefined) timer = window.setTimeout(wake, pause);
    };
    const wake = (): void => void (document.hidden || run());
    reloader.current = () => void run();
    document.addEventListener("visibilitychange", wake, abort);
    window.addEventListener("online", wake, abort);
    void run();
    return () => {
      abort.abort();
      clearTimeout(timer);
      reloader.current = () => {};
    };
  }, [current, everyMs]);
  const { data, error } = state?.of === current ? state : {};
  useTrouble(error instanceof BerthError && error.status === 0);
  return { data, error, reload: useCallback(() => reloader.current(), []) };
}

export interface Pages<T> extends Load<T[]> {
  /** Loads one more page. Absent after the last. */
  more: (() => void) | undefined;
}

/** A list that grows by a page at a time, all of which is kept current like a {@link useLoad}. */
export function usePages<T>(
  load: (cursor: string | undefined, signal: AbortSignal) => Promise<Page<T>>,
  inputs: Inputs,
  everyMs?: number,
): Pages<T> {
  // eslint-disable-next-line react-hooks/exhaustive-deps -- as in useLoad
  const current = useCallback(load, inputs);
  const wanted = useRef({ of: current, pages: 1 });
  if (wanted.current.of !== current) wanted.current = { of: current, pages: 1 };
  const all = useLoad(
    (signal) => collect((cursor) => current(cursor, signal), wanted.current.pages),
    [current],
    everyMs,
  );
  const more = (): void => {
    wanted.current.pages++;
    all.reload();
  };
  return { ...all, data: all.data?.items, more: all.data?.next_cursor ? more : undefined };
}

/** The first so many pages of a list, as one. */
export async function collect<T>(
  load: (cursor: string | undefined) => Promise<Page<T>>,
  pages: number,
): Promise<Page<T>> {
  const all = await load(undefined);
  for (let count = 1; count < pages && all.next_cursor; count++) {
    const { items, next_cursor } = await load(all.next_cursor);
    all.items.push(...items);
    all.next_cursor = next_cursor;
  }
  return all;
}

export interface Stream {
  state: "connecting" | "live" | "reconnecting" | "failed";
  /** Why it reconnects, or has failed. */
  error?: Error;
  /** Grows with each connection, after which what the stream does not replay should be loaded again. */
  connections: number;
}

/**
 * Follows a stream while the tab is visible, since a browser has few connections for all of its tabs. So `open` is
 * called again on each return, and should begin after the last item that was taken. It may give null for no stream.
 */
export function useStream<T>(
  open: (options: FollowOptions) => AsyncIterable<T> | null,
  inputs: Inputs,
  take: (item: T) => void,
): Stream {
  // eslint-disable-next-line react-hooks/exhaustive-deps -- as in useLoad
  const current = useCallback(open, inputs);
  const [stream, setStream] = useState<Stream>({ state: "connecting", connections: 0 });
  const [taker, visible] = [useLatest(take), useVisible()];
  useEffect(() => {
    if (!visible) return;
    const abort = new AbortController();
    const set = (state: Stream["state"], error?: Error): void => {
      if (abort.signal.aborted) return;
      setStream(({ connections }) => ({ state, error, connections: connections + Number(state === "live") }));
    };
    const run = async (): Promise<void> => {
      for await (const item of current({ signal: abort.signal, onConnection: set }) ?? [])
        taker.current(item);
    };
    set("connecting");
    run().catch((thrown: unknown) => set("failed", asError(thrown)));
    return () => abort.abort();
  }, [current, taker, visible]);
  useTrouble(stream.state === "reconnecting");
  return stream;
}

export interface Action<Arguments extends unknown[]> {
  /** It does nothing while it is busy, and never throws. */
  run: (...given: Arguments) => void;
  busy: boolean;
  error: Error | undefined;
  dismiss: () => void;
}

export function useAction<Arguments extends unknown[]>(
  act: (...given: Arguments) => Promise<unknown>,
): Action<Arguments> {
  const [state, setState] = useState<{ busy: boolean; error?: Error }>({ busy: false });
  const running = useRef(false);
  const run = (...given: Arguments): void => {
    if (running.current) return;
    running.current = true;
    setState({ busy: true });
    void act(...given)
      .then(() => undefined, asError)
      .then((error) => {
        running.current = false;
        setState({ busy: false, error });
      });
  };
  return { run, busy: state.busy, error: state.error, dismiss: () => setState(({ busy }) => ({ busy })) };
}

/** For a callback that an effect uses and should not start again for. */
export function useLatest<T>(value: T): { readonly current: T } {
  const latest = useRef(value);
  latest.current = value;
  return latest;
}

export function useVisible(): boolean {
  return useReading(document, "visibilitychange", () => !document.hidden);
}

/** The time in milliseconds, anew each second. */
export function useNow(): number {
  const [, tick] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => document.hidden || tick((count) => count + 1), 1000);
    return () => clearInterval(timer);
  }, []);
  return Date.now();
}

export interface Route {
  /** `#/projects/prj_1?tab=x` has the parts `projects` and `prj_1`. */
  parts: string[];
  query: URLSearchParams;
}

export function useRoute(): Route {
  const hash = useReading(window, "hashchange", () => location.hash);
  const [path = "", query] = hash.startsWith("#/") ? hash.slice(2).split(/\?(.*)/s) : [];
  return { parts: path.split("/").filter(Boolean), query: new URLSearchParams(query) };
}

/** `to` is like `#/projects`. With `replace`, Back skips the present page. */
export function navigate(to: string, replace = false): void {
  if (replace) location.replace(to);
  else location.assign(to);
}

export function useTitle(title: string): void {
  useEffect(() => void (document.title = `${title} · Berth`), [title]);
}

function useReading<T>(target: EventTarget, event: string, read: () => T): T {
  const [value, setValue] = useState(read);
  const reader = useLatest(read);
  useEffect(() => {
    const update = (): void => setValue(reader.current());
    update();
    target.addEventListener(event, update);
    return () => target.removeEventListener(event, update);
  }, [target, event, reader]);
  return value;
}
