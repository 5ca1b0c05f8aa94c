// How a project's work stands: saved, left out, and received by the forge.

import { type Fault, ok, type Project, type Schemas } from "@berth/client";
import type { VNode } from "preact";
import { isWebAddress, quoted, shortCommit } from "./format";
import { type Load, useLoad } from "./hooks";
import { useSession } from "./session";
import { Ago, Badge, Copyable, CopyButton, Facts, Note, Prose, type Tone } from "./ui";

export function useProject(id: string, everyMs: number): Load<Project> {
  const { api } = useSession().berth;
  return useLoad(
    (signal) => ok(api.GET("/v1/projects/{id}", { params: { path: { id } }, signal })),
    [api, id],
    everyMs,
  );
}

export function FaultNote({ fault, tone = "warn" }: { fault: Fault; tone?: Tone }): VNode {
  return (
    <Note tone={tone}>
      <Prose text={fault.detail} />{" "}
      {fault.retry_at && (
        <>
          The next try is <Ago time={fault.retry_at} ahead />.
        </>
      )}
      {fault.paths?.map((path) => (
        <div key={path}>
          <code>{path}</code>
        </div>
      ))}
    </Note>
  );
}

/** `Saved 2 s ago, pushed 20 s ago`. It does not say why not: that is `saved.error` or `reason`. */
export function SavedTimes({ project: { cloud, saved, receipt } }: { project: Project }): VNode {
  if (!cloud) return <>Its work stays on its owner's computers</>;
  if (!saved.checkpoint_at) return <>Nothing to save yet</>;
  const pushed = receipt?.pushed_at ?? saved.pushed_at;
  return (
    <>
      Saved <Ago time={saved.checkpoint_at} />,{" "}
      {pushed ? (
        <>
          pushed <Ago time={pushed} />
        </>
      ) : (
        "not pushed yet"
      )}
    </>
  );
}

/** A browser does not open a `file:` link, so a local repository's address is copied instead. */
export function RepositoryLink({ project: { cloud, repository } }: { project: Project }): VNode | null {
  if (!cloud) return null;
  if (!repository) return <span class="muted">No repository yet</span>;
  if (!isWebAddress(repository.url))
    return <CopyButton text={repository.clone_url}>Copy clone URL</CopyButton>;
  return (
    <a href={repository.url} target="_blank" rel="noreferrer">
      {repository.full_name}
    </a>
  );
}

const REASONS: Record<Schemas["LeftOutReason"], string> = {
  ignored: "Ignored by git",
  dependency: "Installed, not written",
  secret: "Looks like a secret",
  masked: "Saved with a credential masked",
  unsupported: "Git cannot hold it",
  too_large: "Too large",
  unreadable: "Unreadable",
  refused: "Refused by the forge",
  unknown: "Left out",
};

/** Whether it blocks a close, because its owner would miss it. */
export function blocks({ reason }: Schemas["LeftOut"]): boolean {
  return reason === "too_large" || reason === "unreadable" || reason === "refused";
}

export function LeftOutList({
  items,
  truncated,
}: {
  items: Schemas["LeftOut"][];
  truncated?: boolean;
}): VNode {
  return (
    <ul class="rows">
      {items.map((item) => (
        <li key={item.path + item.reason}>
          <code class="grow">{item.path}</code>
          <Badge tone={blocks(item) ? "bad" : "neutral"}>{REASONS[item.reason] ?? REASONS.unknown}</Badge>
        </li>
      ))}
      {truncated && <li class="muted">More is left out than is listed.</li>}
    </ul>
  );
}

/** Nothing, if the project has none. */
export function Receipt({ project: { cloud, receipt, repository } }: { project: Project }): VNode | null {
  if (!receipt) return null;
  if (!cloud) return <p>It has no repository. Its files are on its owner's computers, as they were left.</p>;
  const branch =
    receipt.branch && receipt.branch !== repository?.branch ? `--branch ${quoted(receipt.branch)} ` : "";
  return (
    <div class="stack">
      {receipt.lost ? (
        <Note tone="warn">
          The machine was lost during the close. Edits after its last checkpoint went with it.
        </Note>
      ) : receipt.forced === "discard" ? (
        <Note tone="warn">The close was forced. Edits after the last checkpoint were discarded.</Note>
      ) : receipt.forced ? (
        <Note tone="warn">The close was forced. The last checkpoint is kept, without what it left out.</Note>
      ) : (
        receipt.commit && (
          <Note tone="good">The forge confirmed the final push before the machine was destroyed.</Note>
        )
      )}
      <Facts
        facts={{
          Commit: receipt.commit ? (
            <code title={receipt.commit}>{shortCommit(receipt.commit)}</code>
          ) : (
            "No final push"
          ),
          Branch: receipt.branch && <code>{receipt.branch}</code>,
          Pushed: receipt.pushed_at && <Ago time={receipt.pushed_at} />,
          "Machine destroyed": receipt.destroyed_at ? <Ago time={receipt.destroyed_at} /> : "Not yet",
        }}
      />
      {repository && <Copyable text={`git clone ${branch}${quoted(repository.clone_url)}`} />}
      {receipt.left_out.length > 0 && (
        <div>
          <strong>Not in the repository</strong>
          <LeftOutList items={receipt.left_out} truncated={receipt.left_out_truncated} />
        </div>
      )}
    </div>
  );
}
