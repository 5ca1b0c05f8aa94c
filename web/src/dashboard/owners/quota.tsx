// An owner's quota of machines, in words and as a form's field.

import type { Schemas } from "@berth/client";
import type { VNode } from "preact";
import { Badge, Field, textOf } from "../../shared/ui";

export function Quota({ owner: { id, machines, max_machines: most } }: { owner: Schemas["Owner"] }): VNode {
  if (most == null) {
    return (
      <>
        {machines.toLocaleString()}{" "}
        <span class="muted">{id === "default" ? "with no quota" : "of the default quota"}</span>
      </>
    );
  }
  return (
    <>
      {machines.toLocaleString()} <span class="muted">of {most.toLocaleString()}</span>{" "}
      {machines >= most && <Badge tone="warn">At its quota</Badge>}
    </>
  );
}

export function QuotaField({ value }: { value?: number | null }): VNode {
  return (
    <Field
      label="Quota"
      hint="How many projects it may have open at once. Empty means the installation's default. Lowering it closes nothing."
    >
      <input name="quota" type="number" min={0} max={1_000_000} defaultValue={value?.toString()} />
    </Field>
  );
}

export function quotaIn(form: FormData): number | null {
  const text = textOf(form, "quota");
  return text ? Number(text) : null;
}
