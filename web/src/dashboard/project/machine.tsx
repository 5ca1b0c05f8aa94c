// A project's machine, and what it uses of its CPU, memory and disk.

import { ok, type Project } from "@berth/client";
import type { VNode } from "preact";
import { bytes } from "../../shared/format";
import { useLoad } from "../../shared/hooks";
import { useSession } from "../../shared/session";
import { Ago, Empty, Facts, Loaded } from "../../shared/ui";
import { Meter, None, REFRESH_MS, Section } from "../layout";
import { Logs } from "../logs";
import { Connected } from "../machines";

export function Machine({ project: { id, state, machine } }: { project: Project }): VNode {
  if (!machine) {
    return (
      <Section
        title="Machine"
        actions={<a href={`#/machines?state=destroyed&project=${id}`}>Earlier machines</a>}
      >
        <Empty title="No machine">
          {state === "starting" ? "One is on its way." : "Reopening starts a new one."}
        </Empty>
      </Section>
    );
  }
  return (
    <Section
      title="Machine"
      count={<Connected connected={machine.connected} />}
      actions={<Logs machine={machine.id} />}
    >
      {machine.connected && (state === "running" || state === "blocked") && (
        <Resources key={machine.id} id={id} />
      )}
      <Facts
        facts={{
          Id: <code>{machine.id}</code>,
          Image: <code title={machine.digest ?? undefined}>{machine.image}</code>,
          Size: machine.size,
          Started: machine.started_at ? <Ago time={machine.started_at} /> : <None>Not yet</None>,
        }}
      />
    </Section>
  );
}

function Resources({ id }: { id: string }): VNode {
  const { api } = useSession().berth;
  const load = useLoad(
    (signal) => ok(api.GET("/v1/projects/{id}/resources", { params: { path: { id } }, signal })),
    [api, id],
    REFRESH_MS,
  );
  const cores = (count: number): string => `${Number(count.toFixed(2))} ${count === 1 ? "core" : "cores"}`;
  return (
    <Loaded load={load}>
      {(now) => (
        <div class="gauges">
          <Gauge name="CPU" used={now.cpu_cores} limit={now.cpu_limit_cores} format={cores} />
          <Gauge name="Memory" used={now.memory_bytes} limit={now.memory_limit_bytes} format={bytes} />
          <Gauge name="Disk" used={now.disk_bytes} limit={now.disk_limit_bytes} format={bytes} />
        </div>
      )}
    </Loaded>
  );
}

function Gauge(props: {
  name: string;
  used?: number | null;
  limit?: number | null;
  format: (figure: number) => string;
}): VNode {
  const { name, used, limit, format } = props;
  return (
    <div role="group" aria-label={name}>
      <small class="muted">{name}</small>
      <strong>{used == null ? "Not measured" : format(used)}</strong>
      <small class="muted">{limit ? `of ${format(limit)}` : "No limit"}</small>
      {used != null && limit ? (
        <Meter label={name} value={used} of={limit} tone={used > limit * 0.9 ? "bad" : "busy"} />
      ) : null}
    </div>
  );
}
