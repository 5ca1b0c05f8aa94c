// The audit log, by owner, project and period.

import { ok, type Schemas } from "@berth/client";
import type { VNode } from "preact";
import { useId, useState } from "preact/hooks";
import { dateAndTime, words } from "../shared/format";
import { useLoad } from "../shared/hooks";
import { useSession } from "../shared/session";
import { Badge, Empty, Field, submitting, textOf } from "../shared/ui";
import { filter, setFilters } from "./filters";
import { None, Page } from "./layout";
import { Listed, PAGE_SIZE, Table, useList } from "./list";
import { Named } from "./names";

const SUGGESTIONS = 10;

export function AuditPage({ query }: { query: URLSearchParams }): VNode {
  const { api } = useSession().berth;
  const [owner, project, from, to] = ["owner", "project", "from", "to"].map((name) => filter(query, name));
  const list = useList(
    (cursor, signal) =>
      ok(
        api.GET("/v1/audit", {
          params: { query: { owner, project, from, to, cursor, limit: PAGE_SIZE } },
          signal,
        }),
      ),
    [api, owner, project, from, to],
  );
  const filtered = Boolean(owner ?? project ?? from ?? to);
  const apply = (form: FormData): void =>
    setFilters({
      owner: textOf(form, "owner"),
      project: textOf(form, "project"),
      from: universal(textOf(form, "from")),
      to: universal(textOf(form, "to")),
    });
  const empty = (
    <Empty title={filtered ? "No entry matches" : "No entries yet"}>
      Each request that changes something, or tries to, is recorded.
    </Empty>
  );
  return (
    <Page title="Audit log">
      <form class="filters" role="search" onSubmit={submitting(apply)}>
        <IdField key={`owner ${owner}`} name="owner" value={owner} />
        <IdField key={`project ${project}`} name="project" value={project} />
        <TimeField key={`from ${from}`} name="from" value={from} />
        <TimeField key={`to ${to}`} name="to" value={to} />
        <div class="row">
          <button>Filter</button>
          {filtered && <a href="#/audit">Clear</a>}
        </div>
      </form>
      <div class="panel sheet">
        <Listed list={list} of="entries" empty={empty}>
          {(entries) => (
            <Table
              items={entries}
              columns={{
                Request: (entry) => <Request {...entry} />,
                Result: ({ status }) => <Result status={status} />,
                By: ({ actor, key }) => (
                  <span title={key ?? undefined}>
                    {actor.name}{" "}
                    {actor.name.toLowerCase() !== actor.kind && <small class="muted">{actor.kind}</small>}
                  </span>
                ),
                Owner: ({ owner }) => (owner ? <Named among="owners" id={owner} /> : <None />),
                Time: ({ at }) => <time dateTime={at}>{dateAndTime(at)}</time>,
              }}
            />
          )}
        </Listed>
      </div>
    </Page>
  );
}

function Request({ action, target }: Schemas["AuditEntry"]): VNode {
  const project = /^\/v1\/projects\/(prj_\w+)/.exec(target)?.[1];
  return (
    <>
      <code>{action}</code>
      <small class="muted excerpt" title={target}>
        {project ? <Named among="projects" id={project} /> : !action.endsWith(` ${target}`) && target}
      </small>
    </>
  );
}

function Result({ status }: { status?: number | null }): VNode {
  if (status == null) return <Badge tone="busy">No answer</Badge>;
  if (status < 400) return <Badge>{status} Done</Badge>;
  return status < 500 ? (
    <Badge tone="warn">{status} Refused</Badge>
  ) : (
    <Badge tone="bad">{status} Failed</Badge>
  );
}

/** The log is filtered by id, so this suggests ids for a name that is typed. */
function IdField({ name, value = "" }: { name: "owner" | "project"; value?: string }): VNode {
  const { api } = useSession().berth;
  const [[text, setText], id] = [useState(value), useId()];
  const suggestions = useLoad(
    async (signal): Promise<{ id: string; name: string }[]> => {
      if (!text.trim()) return [];
      const request = { params: { query: { search: text.trim(), limit: SUGGESTIONS } }, signal };
      return (
        await (name === "owner" ? ok(api.GET("/v1/owners", request)) : ok(api.GET("/v1/projects", request)))
      ).items;
    },
    [api, name, text],
  );
  return (
    <Field label={`${words(name)} id`}>
      <input
        name={name}
        list={id}
        placeholder="Type a name to find it"
        maxLength={200}
        autocomplete="off"
        value={text}
        onInput={(event) => setText(event.currentTarget.value)}
      />
      <datalist id={id}>
        {suggestions.data?.map((each) => (
          <option key={each.id} value={each.id} label={each.name} />
        ))}
      </datalist>
    </Field>
  );
}

/** The field has the local time, and the route has UTC so that it means the same to everyone. */
function TimeField({ name, value = "" }: { name: string; value?: string }): VNode {
  const time = new Date(value);
  const local = new Date(time.getTime() - time.getTimezoneOffset() * 60_000).toJSON() as string | null;
  return (
    <Field label={words(name)}>
      <input name={name} type="datetime-local" max="9999-12-30T00:00" defaultValue={local?.slice(0, 16)} />
    </Field>
  );
}

function universal(local: string): string {
  return local && new Date(local).toISOString();
}
