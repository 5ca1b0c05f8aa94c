// A terminal's WebSocket, attached again from where it was whenever it breaks.

import { BerthError, unreachable } from "./error.js";
import { type FollowOptions, network, Retries } from "./reconnect.js";
import type { Transport } from "./transport.js";
import type { Schemas } from "./types.js";

const MAX_MESSAGE_BYTES = 64 << 10;
const MAX_UNSENT_BYTES = 1 << 20;

export interface TerminalOptions extends FollowOptions {
  /** First what the terminal has kept, and then each new byte once. Answer no query in what is `replayed`. */
  onOutput: (bytes: Uint8Array, replayed: boolean) => void;
  /** The terminal's size, on attaching and whenever a viewer changes it. */
  onResize?: (columns: number, rows: number) => void;
  /** This viewer fell behind, and so many bytes will not come. */
  onSkipped?: (bytes: number) => void;
}

/** It needs a global `WebSocket`: a browser, or Node.js 22. */
export class TerminalConnection {
  /** The program's exit code, or undefined once `signal` has detached it. */
  readonly ended: Promise<number | undefined>;
  #socket: WebSocket | undefined;
  #offset: number | undefined;
  /** The terminal's offset when this first attached. */
  #replayEnd: number | undefined;
  #unsent: (string | Uint8Array<ArrayBuffer>)[] = [];
  #unsentBytes = 0;

  /** @internal */
  constructor(
    private readonly transport: Transport,
    private readonly path: string,
    private readonly options: TerminalOptions,
  ) {
    this.ended = this.#run();
  }

  /** While it is not attached, up to 1 MiB waits. False if this did not fit. */
  write(input: string | Uint8Array): boolean {
    const bytes = typeof input === "string" ? new TextEncoder().encode(input) : input;
    if (!this.#socket && this.#unsentBytes + bytes.length > MAX_UNSENT_BYTES) return false;
    for (let at = 0; at < bytes.length; at += MAX_MESSAGE_BYTES)
      this.#send(bytes.slice(at, at + MAX_MESSAGE_BYTES));
    return true;
  }

  resize(columns: number, rows: number): void {
    this.#unsent = this.#unsent.filter((message) => typeof message !== "string");
    this.#send(JSON.stringify({ type: "resize", columns, rows } satisfies Schemas["TerminalControl"]));
  }

  #send(message: string | Uint8Array<ArrayBuffer>): void {
    if (this.#socket) return this.#socket.send(message);
    this.#unsent.push(message);
    if (typeof message !== "string") this.#unsentBytes += message.length;
  }

  async #run(): Promise<number | undefined> {
    const { signal } = this.options;
    const retries = new Retries(this.options);
    while (!signal?.aborted) {
      try {
        // A WebSocket does not say why it was refused. This does, and replaces a token that has ended.
        await this.transport.fetch(this.path, { signal });
        const token = await this.transport.tokens.get();
        if (!signal?.aborted) return await this.#attach(token, retries);
      } catch (error) {
        await retries.after(error);
      }
    }
    return undefined;
  }

  async #attach(token: string, retries: Retries): Promise<number> {
    const { signal, onOutput, onResize, onSkipped } = this.options;
    const query = this.#offset === undefined ? "" : `?offset=${this.#offset}`;
    const url = `${this.transport.url.replace(/^http/, "ws")}${this.path}/attach${query}`;
    const socket = new WebSocket(url, ["berth.terminal.v1", `berth.bearer.${token}`]);
    socket.binaryType = "arraybuffer";
    let broken = (): void => {};
    try {
      return await new Promise((resolve, reject) => {
        socket.onclose = broken = () => reject(unreachable());
        signal?.addEventListener("abort", broken);
        network.addEventListener?.("offline", broken);
        socket.onmessage = ({ data }: MessageEvent<string | ArrayBuffer>) => {
          if (typeof data !== "string") {
            const [bytes, start] = [new Uint8Array(data), this.#offset ?? 0];
            const old = Math.max(0, (this.#replayEnd ?? 0) - start);
            this.#offset = start + bytes.length;
            if (old > 0) onOutput(bytes.subarray(0, old), true);
            if (old < bytes.length) onOutput(bytes.subarray(old), false);
            return;
          }
          const event = JSON.parse(data) as Schemas["TerminalEvent"];
          if ("offset" in event) this.#offset = event.offset;
          if (event.type === "attached") {
            this.#replayEnd ??= event.terminal.offset;
            onResize?.(event.terminal.columns, event.terminal.rows);
            [this.#socket, this.#unsentBytes] = [socket, 0];
            this.#unsent.splice(0).forEach((message) => socket.send(message));
            retries.connected();
          } else if (event.type === "skipped") onSkipped?.(event.missed);
          else if (event.type === "resized") onResize?.(event.columns, event.rows);
          else if (event.type === "exit") resolve(event.exit_code);
          else if (event.type === "error") reject(new BerthError(event.problem));
        };
      });
    } finally {
      [this.#socket, socket.onmessage] = [undefined, null];
      socket.close();
      signal?.removeEventListener("abort", broken);
      network.removeEventListener?.("offline", broken);
    }
  }
}
