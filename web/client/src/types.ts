// Names for the generated types.

import type { components as Api } from "./generated/api.js";
import type { components as Arbiter } from "./generated/arbiter.js";

/** Every body of the API, by its name in openapi.json. */
export type Schemas = Api["schemas"];
/** The same for the arbiter. */
export type ArbiterSchemas = Arbiter["schemas"];

export type Problem = Schemas["Problem"];
export type Fault = Schemas["Fault"];
export type Project = Schemas["Project"];
export type Conflict = ArbiterSchemas["Conflict"];
export type Reservation = ArbiterSchemas["Reservation"];
export type Reservations = ArbiterSchemas["Reservations"];

export interface Page<T> {
  items: T[];
  next_cursor?: string | null;
}

type Progress = Pick<Schemas["AgentRequest"], "reason" | "exit_code">;
type Underway = Exclude<Schemas["RequestState"], "queued" | "unknown">;

/** The payloads of the timeline's events, apart from the lifecycle's. */
export type Payloads = {
  message: Schemas["Message"];
  tool_call: Schemas["ToolCall"];
  diff: Schemas["Diff"];
  command: Schemas["CommandRun"];
  notice: Schemas["Notice"];
  artifact: Schemas["Artifact"];
  "request.queued": Schemas["AgentRequest"];
  "reservation.bypassed": Schemas["Bypass"];
} & Record<`request.${Underway}`, Progress> &
  Record<`approval.${"requested" | "decided"}`, Schemas["Approval"]> &
  Record<`agent.${"created" | "updated" | "deleted"}`, Schemas["Agent"]> &
  Record<`checkpoint.${"saved" | "pushed"}`, { commit: string }>;

/** A later release may add types, so use {@link is} to get at a payload. */
export type TimelineEvent = Schemas["TimelineEvent"];

export function is<Type extends keyof Payloads>(
  event: TimelineEvent,
  ...types: Type[]
): event is TimelineEvent & { type: Type; payload: Payloads[Type] } {
  return (types as string[]).includes(event.type);
}
