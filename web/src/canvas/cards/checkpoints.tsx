// The saved states of the workspace, and going back to one.

import { ok, type Schemas } from "@berth/client";
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { plural, shortCommit, words } from "../../shared/format";
import { useAction, usePages } from "../../shared/hooks";
import { Ago, Badge, Dialog, Empty, ErrorNote, Loaded, Note } from "../../shared/ui";
import { Refusal, Scroll } from "../pieces";
import { useReloadOn, useWorkspace } from "../workspace";

type Entry = Schemas["CheckpointEntry"];

export function Checkpoints(): VNode {
  const { berth, id, member, running, timeline } = useWorkspace();
  const list = usePages(
    (cursor, signal) =>
      ok(
        berth.api.GET("/v1/projects/{id}/checkpoints", {
          params: { path: { id }, query: { cursor } },
          signal,
        }),
      ),
    [berth, id],
  );
  useReloadOn(timeline, /^(checkpoint|project)\./, list.reload);
  const [chosen, choose] = useState<Entry>();
  const [restored, setRestored] = useState<{ commit: string; result: Schemas["Checkpoint"] }>();
  const push = useAction(() => {
    setRestored(undefined);
    return ok(
      berth.api.POST("/v1/projects/{id}/checkpoints", { params: { path: { id }, query: { wait: true } } }),
    );
  });
  const leftAlone = restored?.result.left_alone ?? [];
  return (
    <>
      {member && (
        <div class="tools">
          <small class="muted grow">One is made after each edit.</small>
          <button class="small" disabled={!running} aria-busy={push.busy} onClick={() => push.run()}>
            Push now
          </button>
        </div>
      )}
      <ErrorNote error={push.error} />
      <Loaded load={list}>
        {(items) =>
          items.length ? (
            <Scroll label="Checkpoints, newest first">
              <div role="status" hidden={!restored || !running}>
                {restored && (
                  <Note tone={leftAlone.length ? "warn" : "good"}>
                    {restored.result.commit ? "Restored" : "Still restoring"}{" "}
                    <code>{shortCommit(restored.commit)}</code>.
                    {leftAlone.length > 0 && (
                      <>
                        {" "}
                        Left as they were: <code>{leftAlone.join(", ")}</code>
                        {restored.result.left_alone_truncated && " and more"}.
                      </>
                    )}
                  </Note>
                )}
              </div>
              <ul class="rows">
                {items.map((entry) => (
                  <li key={entry.commit}>
                    <div class="grow lines">
                      <span class="clip">
                        {entry.changes.map(({ path }) => path).join(", ") || "No file changed"}
                      </span>
                      <small class="muted">
                        <code>{shortCommit(entry.commit)}</code>, <Ago time={entry.created_at} />
                      </small>
                    </div>
                    <Badge tone={entry.pushed ? "good" : "neutral"}>
                      {entry.pushed ? "Pushed" : "Saved"}
                    </Badge>
                    {member && (
                      <button
                        class="small"
                        aria-label={`Restore ${shortCommit(entry.commit)}`}
                        disabled={!running}
                        onClick={() => choose(entry)}
                      >
                        Restore
                      </button>
                    )}
                  </li>
                ))}
              </ul>
              {list.more && (
                <button class="small quiet" onClick={list.more}>
                  Show older ones
                </button>
              )}
            </Scroll>
          ) : (
            <Empty title="No checkpoints yet">The first comes with the first edit.</Empty>
          )
        }
      </Loaded>
      {chosen && (
        <Restore
          entry={chosen}
          onRestored={(result) => setRestored({ commit: chosen.commit, result })}
          onClose={() => choose(undefined)}
        />
      )}
    </>
  );
}

function Restore(props: {
  entry: Entry;
  onRestored: (result: Schemas["Checkpoint"]) => void;
  onClose: () => void;
}): VNode {
  const { berth, id } = useWorkspace();
  const { commit, changes, changes_truncated, created_at } = props.entry;
  const restore = useAction(async () => {
    const params = { path: { id, commit }, query: { wait: true } };
    props.onRestored(await ok(berth.api.POST("/v1/projects/{id}/checkpoints/{commit}/restore", { params })));
    props.onClose();
  });
  return (
    <Dialog title={`Restore ${shortCommit(commit)}?`} onClose={props.onClose}>
      <p>
        All files go back to how they were <Ago time={created_at} />, for everyone. The present ones are
        checkpointed first, so you can undo this.
      </p>
      {changes.length > 0 && (
        <>
          <strong>
            That checkpoint changed {changes_truncated && "over "}
            {plural(changes.length, "file")}
          </strong>
          <pre class="reader" tabIndex={0}>
            {changes.map(({ change, path }) => `${words(change).padEnd(9)}${path}`).join("\n")}
          </pre>
        </>
      )}
      <Refusal error={restore.error} />
      <div class="row end">
        <button onClick={props.onClose}>Cancel</button>
        <button class="primary" aria-busy={restore.busy} onClick={() => restore.run()}>
          Restore
        </button>
      </div>
    </Dialog>
  );
}
