// The answer to "is anyone's work at risk?".

import { duration, plural } from "../../shared/format";
import type { Overview } from "./live";

export type Risk = Overview["blocked"];
export type AtRisk = Risk["items"][number];

/** Work waits up to one interval for its push in any case, and the push itself takes a while. */
const PATIENT_INTERVALS = 3;
const LEAST_PATIENCE_SECONDS = 15;

export interface Verdict {
  tone: "good" | "warn" | "bad";
  answer: string;
  detail: string;
}

export function verdictOn(overview: Overview): Verdict {
  const { blocked, unsaved, unpushed } = overview;
  const late = unpushed.items.filter((item) => isLate(item, overview)).length;
  // Only the oldest are listed, so if they are all late, more may be.
  const atLeast = late === unpushed.items.length && late < unpushed.count ? "At least " : "";
  const findings = [
    blocked.count > 0 && `${plural(blocked.count, "close is", "closes are")} blocked.`,
    unsaved.count > 0 &&
      `${plural(unsaved.count, "machine has", "machines have")} work that may not be saved.`,
    late > 0 && `${atLeast}${plural(late, "project has", "projects have")} work that is late to the forge.`,
  ].filter(Boolean);
  if (blocked.count + unsaved.count > 0) {
    return { tone: "bad", answer: "Yes, some work is at risk", detail: findings.join(" ") };
  }
  if (late > 0) {
    const detail = `${findings.join(" ")} Until it is pushed, Berth's database has the only copy off the machine.`;
    return { tone: "warn", answer: "Work is saved, but pushes are late", detail };
  }
  const interval = duration(Math.max(1, overview.push_interval_seconds));
  const detail =
    unpushed.count > 0
      ? `${plural(unpushed.count, "project waits", "projects wait")} for the next push, which is normal: there is one every ${interval}.`
      : "No close is blocked, and every checkpoint is on the forge.";
  return { tone: "good", answer: "No work is at risk", detail };
}

/** Of unpushed work. */
export function isLate(item: AtRisk, overview: Overview): boolean {
  const patience = Math.max(PATIENT_INTERVALS * overview.push_interval_seconds, LEAST_PATIENCE_SECONDS);
  return Boolean(item.reason) || ageOf(item, overview) > patience;
}

/** In seconds, by the server's clock alone. */
export function ageOf({ since }: AtRisk, { at }: Overview): number {
  return (Date.parse(at) - Date.parse(since)) / 1000;
}
