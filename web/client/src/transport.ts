// Requests with a token that is replaced when the server no longer takes it.

import { refusal, unreachable } from "./error.js";

/** A key or a token, or a function that gives a new token each time that it is called. */
export type TokenSource = string | (() => string | Promise<string>);

export class Tokens {
  #current: Promise<string> | undefined;

  constructor(private readonly source: TokenSource) {}

  get(): Promise<string> {
    const { source } = this;
    if (typeof source === "string") return Promise.resolve(source);
    this.#current ??= Promise.resolve()
      .then(source)
      .catch((error: unknown) => {
        this.#current = undefined;
        throw error;
      });
    return this.#current;
  }

  /** Whether there is another to try. All calls that were refused the same one share its successor. */
  async replace(refused: string): Promise<boolean> {
    const current = this.#current;
    if ((await this.get()) === refused && this.#current === current) this.#current = undefined;
    return (await this.get()) !== refused;
  }
}

export class Transport {
  readonly url: string;

  constructor(
    url: string,
    readonly tokens: Tokens,
  ) {
    this.url = url.replace(/\/+$/, "");
  }

  /** A 401 has done nothing, so that request is sent once more with a new token. */
  readonly send = async (request: Request): Promise<Response> => {
    const token = await this.tokens.get();
    const response = await attempt(request.clone(), token);
    if (response.status !== 401 || !(await this.tokens.replace(token))) return response;
    await response.body?.cancel();
    return attempt(request, await this.tokens.get());
  };

  /** Throws for an answer that is an error. */
  async fetch(path: string, init?: RequestInit): Promise<Response> {
    const response = await this.send(new Request(this.url + path, init));
    if (response.status < 400) return response;
    throw refusal(response, await response.json().catch(() => undefined));
  }
}

async function attempt(request: Request, token: string): Promise<Response> {
  if (token) request.headers.set("authorization", `Bearer ${token}`);
  try {
    return await fetch(request, { credentials: "omit", cache: "no-store" });
  } catch (error) {
    throw request.signal.aborted ? error : unreachable(error);
  }
}
