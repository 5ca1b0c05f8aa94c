// One project: where it stands, where its work is, and what can be done about it.

import { ok, type Project } from "@berth/client";
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { duration, isWebAddress, quoted, shortCommit } from "../../shared/format";
import { useAction } from "../../shared/hooks";
import { FaultNote, LeftOutList, Receipt, RepositoryLink, useProject } from "../../shared/project";
import { useSession } from "../../shared/session";
import { Ago, Badge, Copyable, Empty, ErrorNote, Facts, Note, State } from "../../shared/ui";
import { None, Page, PageOf, REFRESH_MS, Section } from "../layout";
import { Named } from "../names";
import { Checkpoints } from "./checkpoints";
import { Close, ForceClose } from "./closing";
import { Events } from "./events";
import { Machine } from "./machine";

const PARENT: [string, string] = ["Projects", "#/projects"];
const PUSH_PATIENCE_SECONDS = 20;

export function ProjectPage({ id }: { id: string }): VNode {
  const load = useProject(id, REFRESH_MS);
  return (
    <PageOf title="Project" parent={PARENT} load={load}>
      {(project) => <Details project={project} reload={load.reload} />}
    </PageOf>
  );
}

function Details({ project, reload }: { project: Project; reload: () => void }): VNode {
  const { api } = useSession().berth;
  const { id, state, reason, saved, receipt } = project;
  const [pushed, setPushed] = useState<VNode>();
  const open = useAction(() => {
    setPushed(undefined);
    return ok(api.POST("/v1/projects/{id}/open", { params: { path: { id } } })).then(reload);
  });
  const push = useAction(async () => {
    setPushed(undefined);
    const query = { wait: true, timeout_seconds: PUSH_PATIENCE_SECONDS };
    const { commit, pushed } = await ok(
      api.POST("/v1/projects/{id}/checkpoints", { params: { path: { id }, query } }),
    );
    setPushed(<PushOutcome commit={commit} pushed={pushed} />);
    reload();
  });
  const usable = state === "running" || state === "blocked";
  const closing = state === "closing" || state === "blocked";
  const actions = (
    <>
      {usable && project.cloud && (
        <button type="button" aria-busy={push.busy} onClick={() => push.run()}>
          Push now
        </button>
      )}
      {(closing || state === "closed" || state === "failed") && (
        <button
          type="button"
          class={closing ? "" : "primary"}
          aria-busy={open.busy}
          onClick={() => open.run()}
        >
          {closing && !receipt ? "Cancel close" : "Reopen"}
        </button>
      )}
      {state !== "closed" && state !== "closing" && <Close project={project} done={reload} />}
      {state !== "closed" && project.cloud && <ForceClose project={project} done={reload} />}
    </>
  );
  return (
    <Page title={project.name} parent={PARENT} badge={<State state={state} />} actions={actions}>
      <ErrorNote error={open.error ?? (usable ? push.error : undefined)} />
      <div role="status" class="outcome">
        {usable && pushed}
      </div>
      {reason && (
        <FaultNote fault={reason} tone={state === "blocked" || state === "failed" ? "bad" : "warn"} />
      )}
      {saved.error && saved.error.code !== reason?.code && <FaultNote fault={saved.error} tone="bad" />}
      <div class="columns">
        <div class="stack">
          {receipt && (
            <Section title="Receipt">
              <Receipt project={project} />
            </Section>
          )}
          {project.cloud ? (
            <>
              <Repository project={project} />
              <Checkpoints project={project} />
            </>
          ) : (
            <Section title="Paired machines only">
              <p>
                It has no cloud machine and no repository.{" "}
                <a href={`#/machines?project=${id}`}>Its machines</a> are its owner's own computers.
              </p>
            </Section>
          )}
          {!receipt && project.cloud && (
            <Section title="Left out">
              {saved.left_out.length > 0 ? (
                <LeftOutList items={saved.left_out} truncated={saved.left_out_truncated} />
              ) : (
                <Empty title="Nothing is left out" />
              )}
            </Section>
          )}
        </div>
        <div class="stack">
          {project.cloud && <Machine project={project} />}
          <Section title="Lifecycle" actions={<a href={`#/audit?project=${id}`}>Audit log</a>}>
            <Facts
              facts={{
                Id: <code>{id}</code>,
                Canvas: <code>{project.canvas_id}</code>,
                Owner: <Named among="owners" id={project.owner} />,
                Created: <Ago time={project.created_at} />,
                [state === "blocked" ? "Is forced" : "Closes"]: project.closes_at && (
                  <Ago time={project.closes_at} ahead />
                ),
                "Idle timeout": limit(project.idle_timeout_seconds),
                "Longest life": limit(project.max_lifetime_seconds),
              }}
            />
            <Events id={id} onEvent={reload} />
          </Section>
        </div>
      </div>
    </Page>
  );
}

function limit(seconds: number): VNode | string {
  return seconds > 0 ? duration(seconds) : <None />;
}

function PushOutcome({ commit, pushed }: { commit?: string | null; pushed: boolean }): VNode {
  if (!commit) return <Note>There is no checkpoint to push yet.</Note>;
  return (
    <Note tone={pushed ? "good" : "warn"}>
      Checkpoint <code>{shortCommit(commit)}</code>{" "}
      {pushed
        ? "is on the forge."
        : `is saved, but the forge did not confirm it within ${PUSH_PATIENCE_SECONDS} s. Berth keeps trying.`}
    </Note>
  );
}

function Repository({ project }: { project: Project }): VNode {
  const { repository, saved, receipt } = project;
  const behind = saved.checkpoint && saved.checkpoint !== saved.pushed;
  const badge =
    saved.checkpoint &&
    (behind ? <Badge tone="busy">Awaits a push</Badge> : <Badge tone="good">Has the last checkpoint</Badge>);
  return (
    <Section title="Repository" actions={badge}>
      <Facts
        facts={{
          Name:
            !repository || isWebAddress(repository.url) ? (
              <RepositoryLink project={project} />
            ) : (
              repository.full_name
            ),
          Visibility: repository && (repository.private ? "Private" : "Public"),
          Branch: repository && <code>{repository.branch}</code>,
          Autosave: repository && <code>{repository.autosave_branch}</code>,
          Saved: <Commit commit={saved.checkpoint} at={saved.checkpoint_at} />,
          Pushed: <Commit commit={saved.pushed} at={saved.pushed_at} />,
        }}
      />
      {repository && !receipt && <Copyable text={`git clone ${quoted(repository.clone_url)}`} />}
    </Section>
  );
}

function Commit({ commit, at }: { commit?: string | null; at?: string | null }): VNode {
  if (!commit) return <None>Nothing yet</None>;
  return (
    <>
      <code title={commit}>{shortCommit(commit)}</code> {at && <Ago time={at} />}
    </>
  );
}
