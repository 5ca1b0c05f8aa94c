// What event streams and terminals do alike when their connection breaks.

import { BerthError } from "./error.js";

export type Connection = "live" | "reconnecting";

export interface FollowOptions {
  /** Ends it, with no error. */
  signal?: AbortSignal;
  /** Called each time that it connects, and each time that it has to try again. */
  onConnection?: (state: Connection, cause?: BerthError) => void;
}

const FIRST_PAUSE_MS = 250;
const LONGEST_PAUSE_MS = 10_000;
/** A connection that lasted this long did not break from the same cause as the one before. */
const STEADY_MS = 2_000;

/** In a browser, where the network's coming and going are events. */
export const network: Partial<EventTarget> = globalThis;

export class Retries {
  #failures = 0;
  #connectedAt = Infinity;

  constructor(private readonly options: FollowOptions) {}

  connected(): void {
    this.#connectedAt = Date.now();
    this.options.onConnection?.("live");
  }

  /** Waits until the next try is due. It throws an error that no further try would mend. */
  async after(error: unknown): Promise<void> {
    const { signal, onConnection } = this.options;
    if (signal?.aborted) return;
    const wasLive = this.#connectedAt !== Infinity;
    if (Date.now() - this.#connectedAt > STEADY_MS) this.#failures = 0;
    this.#connectedAt = Infinity;
    // The next request replaces a token that has ended under an open connection.
    if (!(error instanceof BerthError && (error.passing || (wasLive && error.status === 401)))) throw error;
    if (error.status === 401 && this.#failures === 0) return void this.#failures++;
    onConnection?.("reconnecting", error);
    const backoff =
      Math.min(FIRST_PAUSE_MS * 2 ** this.#failures++, LONGEST_PAUSE_MS) * (1 - Math.random() / 2);
    await new Promise<void>((resolve) => {
      const wake = (): void => {
        clearTimeout(timer);
        signal?.removeEventListener("abort", wake);
        network.removeEventListener?.("online", wake);
        resolve();
      };
      const timer = setTimeout(wake, Math.max(backoff, (error.retryAfterSeconds ?? 0) * 1000));
      signal?.addEventListener("abort", wake);
      network.addEventListener?.("online", wake);
    });
  }
}
