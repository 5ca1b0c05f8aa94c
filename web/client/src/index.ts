// A typed client for Berth's API and its arbiter, for browsers and Node.js.

import createClient, { type Client } from "openapi-fetch";
import { BerthError } from "./error.js";
import type { paths as ApiPaths } from "./generated/api.js";
import type { paths as ArbiterPaths } from "./generated/arbiter.js";
import type { FollowOptions } from "./reconnect.js";
import { follow } from "./stream.js";
import { TerminalConnection, type TerminalOptions } from "./terminal.js";
import { Tokens, type TokenSource, Transport } from "./transport.js";
import type { Page, Reservations, Schemas, TimelineEvent } from "./types.js";

export { BerthError, ok } from "./error.js";
export type { Connection, FollowOptions } from "./reconnect.js";
export type { TerminalConnection, TerminalOptions } from "./terminal.js";
export type { TokenSource } from "./transport.js";
export * from "./types.js";

type Query = Record<string, string | number | boolean | undefined>;

export class Berth {
  /** Every route, typed: `await ok(berth.api.GET("/v1/projects"))`. */
  readonly api: Client<ApiPaths>;
  readonly #transport: Transport;

  /** An empty `token` is for the routes that need none. */
  constructor({ url, token }: { url: string; token: TokenSource }) {
    this.#transport = new Transport(url, new Tokens(token));
    this.api = createClient({ baseUrl: this.#transport.url, fetch: this.#transport.send });
  }

  /** The arbiter at a project token's `arbiter_url`, with the same tokens. */
  arbiter(url: string): Arbiter {
    return new Arbiter(new Transport(url, this.#transport.tokens));
  }

  /** A project's events, past and new, each once and in order. */
  timeline(
    projectId: string,
    {
      cursor,
      last,
      request_id,
      ...options
    }: FollowOptions & { cursor?: number; last?: number; request_id?: string } = {},
  ): AsyncGenerator<TimelineEvent> {
    return follow(
      this.#transport,
      `${project(projectId)}/events${search({ cursor, last, request_id })}`,
      options,
    );
  }

  /** The lifecycle events of all that the caller may see, from now or after `cursor`. */
  events({
    cursor,
    project_id,
    owner,
    ...options
  }: FollowOptions & { cursor?: number; project_id?: string; owner?: string } = {}): AsyncGenerator<
    Schemas["Event"]
  > {
    return follow(this.#transport, `/v1/events${search({ cursor, project_id, owner })}`, options);
  }

  /** The operator's overview, every few seconds. */
  overview({ minutes, ...options }: FollowOptions & { minutes?: number } = {}): AsyncGenerator<
    Schemas["Overview"]
  > {
    return follow(this.#transport, `/v1/overview${search({ minutes })}`, options);
  }

  terminal(projectId: string, terminalId: string, options: TerminalOptions): TerminalConnection {
    const path = `${project(projectId)}/terminals/${encodeURIComponent(terminalId)}`;
    return new TerminalConnection(this.#transport, path, options);
  }

  /** A page of a directory's entries. The top of the workspace is `""`. */
  async listFiles(
    projectId: string,
    path: string,
    { cursor, limit, signal }: { cursor?: string; limit?: number; signal?: AbortSignal } = {},
  ): Promise<Page<Schemas["FileEntry"]>> {
    const response = await this.#transport.fetch(file(projectId, path) + search({ cursor, limit }), {
      signal,
    });
    if (response.headers.get("content-type")?.startsWith("application/json")) {
      return (await response.json()) as Page<Schemas["FileEntry"]>;
    }
    await response.body?.cancel();
    throw new BerthError({
      status: 409,
      code: "not_a_directory",
      detail: "That is a file. Read it instead.",
    });
  }

  /** The answer as it is, so that its body can be streamed. It has the `ETag` header. */
  readFile(projectId: string, path: string, { signal }: { signal?: AbortSignal } = {}): Promise<Response> {
    return this.#transport.fetch(file(projectId, path), { signal });
  }

  /** `ifMatch` is the ETag that was read, or null if the file must not exist. A path that ends in `/` is a directory. */
  async writeFile(
    projectId: string,
    path: string,
    body: string | Blob | BufferSource | null,
    {
      ifMatch,
      executable,
      signal,
    }: { ifMatch?: string | null; executable?: boolean; signal?: AbortSignal } = {},
  ): Promise<{ entry: Schemas["FileEntry"]; etag: string | null }> {
    const headers = new Headers();
    if (ifMatch !== undefined) headers.set(ifMatch === null ? "if-none-match" : "if-match", ifMatch ?? "*");
    const init = { method: "PUT", headers, body, signal };
    const response = await this.#transport.fetch(file(projectId, path) + search({ executable }), init);
    return { entry: (await response.json()) as Schemas["FileEntry"], etag: response.headers.get("etag") };
  }

  async deleteFile(
    projectId: string,
    path: string,
    { recursive }: { recursive?: boolean } = {},
  ): Promise<void> {
    await this.#transport.fetch(file(projectId, path) + search({ recursive }), { method: "DELETE" });
  }
}

export type { Arbiter };

class Arbiter {
  /** Every route, typed. */
  readonly api: Client<ArbiterPaths>;
  readonly #transport: Transport;

  constructor(transport: Transport) {
    this.#transport = transport;
    this.api = createClient({ baseUrl: transport.url, fetch: transport.send });
  }

  /** All that is held and waited for: at once, and after each change. */
  reservations(projectId: string, options: FollowOptions = {}): AsyncGenerator<Reservations> {
    return follow(this.#transport, `${project(projectId)}/reservations`, options);
  }
}

function project(id: string): string {
  return `/v1/projects/${encodeURIComponent(id)}`;
}

function file(projectId: string, path: string): string {
  const names = path.split("/");
  // A URL resolves these by itself, even escaped, and so could come to name another route.
  if (names.includes(".."))
    throw new BerthError({ status: 400, code: "invalid_path", detail: "A path may not hold `..`." });
  return `${project(projectId)}/files/${names.map(encodeURIComponent).join("/")}`;
}

function search(query: Query): string {
  const given = Object.entries(query).filter(([, value]) => value !== undefined);
  return given.length
    ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString()}`
    : "";
}
