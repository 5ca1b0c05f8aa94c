// Why a call did not succeed.

import type { Conflict, Problem } from "./types.js";

/** The server's own account or, with `status` 0 and the code `unreachable`, the lack of an answer. */
export class BerthError extends Error {
  override readonly name = "BerthError";
  readonly status: number;
  /** Stable: programs may match on it. */
  readonly code: string;
  /** Who is in the way, for `reservation_conflict` and `reservation_deadlock`. */
  readonly conflicts: Conflict[];
  readonly retryAfterSeconds: number | undefined;

  constructor(
    problem: Pick<Problem, "status" | "code" | "detail"> & { conflicts?: Conflict[] },
    options: { cause?: unknown; retryAfterSeconds?: number } = {},
  ) {
    super(problem.detail, { cause: options.cause });
    this.status = problem.status;
    this.code = problem.code;
    this.conflicts = problem.conflicts ?? [];
    this.retryAfterSeconds = options.retryAfterSeconds;
  }

  /** Whether the same call may succeed later. */
  get passing(): boolean {
    return this.status === 0 || this.status === 408 || this.status === 429 || this.status >= 500;
  }
}

export function unreachable(cause?: unknown): BerthError {
  const detail = "The server does not answer. Check the connection, and that it allows this page's origin.";
  return new BerthError({ status: 0, code: "unreachable", detail }, { cause });
}

/** `body` is the answer's JSON, if it had any. */
export function refusal(response: Response, body: unknown): BerthError {
  const retryAfterSeconds = Number(response.headers.get("retry-after")) || undefined;
  if (typeof body === "object" && body !== null && "code" in body && "detail" in body) {
    return new BerthError(body as Problem, { retryAfterSeconds });
  }
  const detail = `The answer is not Berth's (HTTP ${response.status}). Check the address, and any proxy before it.`;
  return new BerthError(
    { status: response.status, code: "unexpected_answer", detail },
    { retryAfterSeconds },
  );
}

/** The data of a typed call. It throws a {@link BerthError} in place of an error. */
export async function ok<Result extends { data?: unknown; error?: unknown; response: Response }>(
  call: Promise<Result>,
): Promise<NonNullable<Result["data"]>> {
  const { data, error, response } = await call;
  if (!response.ok) throw refusal(response, error);
  return data as NonNullable<Result["data"]>;
}
