// A project's checkpoints, each with the paths that it changed.

import { ok, type Project, type Schemas } from "@berth/client";
import type { VNode } from "preact";
import { useEffect } from "preact/hooks";
import { plural, shortCommit, words } from "../../shared/format";
import { useSession } from "../../shared/session";
import { Ago, Badge, Empty } from "../../shared/ui";
import { Section } from "../layout";
import { Listed, useList } from "../list";

const PAGE_SIZE = 8;
/** Listing runs git and may ask the forge, so it is done when the project shows a change, and else seldom. */
const REFRESH_MS = 300_000;

export function Checkpoints({ project: { id, saved } }: { project: Project }): VNode {
  const { api } = useSession().berth;
  const list = useList(
    (cursor, signal) =>
      ok(
        api.GET("/v1/projects/{id}/checkpoints", {
          params: { path: { id }, query: { cursor, limit: PAGE_SIZE } },
          signal,
        }),
      ),
    [api, id],
    REFRESH_MS,
  );
  const { reload } = list;
  useEffect(reload, [reload, saved.checkpoint, saved.pushed]);
  const empty = <Empty title="No checkpoints yet">One is made about a second after each edit.</Empty>;
  return (
    <Section title="Checkpoints">
      <Listed list={list} of="checkpoints" empty={empty}>
        {(checkpoints) => (
          <ul class="rows">
            {checkpoints.map((checkpoint) => (
              <Checkpoint key={checkpoint.commit} {...checkpoint} />
            ))}
          </ul>
        )}
      </Listed>
    </Section>
  );
}

function Checkpoint({
  commit,
  created_at,
  changes,
  changes_truncated,
  pushed,
}: Schemas["CheckpointEntry"]): VNode {
  return (
    <li>
      <details class="grow">
        <summary class="row">
          <code>{shortCommit(commit)}</code>
          <span class="grow">
            {changes_truncated && "Over "}
            {plural(changes.length, "change")}
          </span>
          <span class="muted">
            <Ago time={created_at} />
          </span>
          <Badge tone={pushed ? "neutral" : "busy"}>{pushed ? "Pushed" : "In the outbox"}</Badge>
        </summary>
        <ul class="changes">
          {changes.map(({ path, change }) => (
            <li key={path}>
              <small class="muted">{words(change)}</small> <code>{path}</code>
            </li>
          ))}
          {changes.length === 0 && <li class="muted">No file changed.</li>}
        </ul>
      </details>
    </li>
  );
}
