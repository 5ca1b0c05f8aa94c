// Editing one text file, without overwriting what someone else wrote meanwhile.

import { type Berth, BerthError } from "@berth/client";
import type { VNode } from "preact";
import { useEffect, useLayoutEffect, useState } from "preact/hooks";
import { useAction, useLoad } from "../../shared/hooks";
import { Empty, FormDialog, Loaded } from "../../shared/ui";
import { asText, LONGEST_TEXT } from "../content";
import { contentOf, drafts, type Edit, type Version } from "../drafts";
import { IconButton, NoMachine, Refusal } from "../pieces";
import { useReloadOn, useWorkspace } from "../workspace";

async function read(berth: Berth, id: string, path: string, signal: AbortSignal): Promise<Version> {
  const response = await berth.readFile(id, path, { signal });
  const etag = response.headers.get("etag");
  if (!etag || Number(response.headers.get("content-length")) > LONGEST_TEXT) {
    await response.body?.cancel();
    return {};
  }
  const content = asText(await response.arrayBuffer());
  const version = { text: content?.replaceAll(/\r\n?/g, "\n"), crlf: content?.includes("\r\n"), etag };
  // A text area knows one kind of line end, so saving a mixture would change lines that nobody touched.
  return contentOf({ base: version, text: version.text }) === content ? version : {};
}

export function Editor({ path, onClose }: { path: string; onClose: () => void }): VNode {
  const { berth, id, running, timeline } = useWorkspace();
  const [edit, setEdit] = useState<Edit | undefined>(drafts.get(id));
  /** Changing it drops a read that is under way, which may be from before a save. */
  const [round, setRound] = useState(0);
  const [leaving, setLeaving] = useState(false);
  const load = useLoad(
    async (signal) => ({ round, version: running ? await read(berth, id, path, signal) : undefined }),
    [berth, id, path, running, round],
  );
  useReloadOn(timeline, /^checkpoint\.saved/, load.reload);
  const found = load.data?.version;
  useEffect(() => {
    if (!found) return;
    setEdit((old) => {
      if (!old || old.text === old.base.text) return { base: found, text: found.text };
      // An ETag can change while the content does not, as with a new machine.
      return found.text === old.base.text ? { ...old, base: found } : old;
    });
  }, [found]);

  const dirty = !!edit && edit.text !== edit.base.text;
  useLayoutEffect(() => {
    if (dirty) drafts.set(id, { ...edit, path });
    else drafts.delete(id);
  }, [dirty, edit, id, path]);
  const discard = (): Promise<void> => {
    drafts.delete(id);
    return Promise.resolve(onClose());
  };

  const save = useAction(async (overwrite?: boolean) => {
    if (edit?.text === undefined) return;
    const { text, base } = edit;
    const { etag } = await berth.writeFile(id, path, contentOf(edit), {
      ifMatch: overwrite ? undefined : base.etag,
    });
    setEdit((old) => ({ text: old?.text, base: { ...base, text, etag: etag ?? base.etag } }));
    setRound((count) => count + 1);
  });
  const takeTheirs = (): void => {
    save.dismiss();
    setEdit(undefined);
    setRound(round + 1);
  };
  const onKeyDown = (event: KeyboardEvent): void => {
    if (event.key !== "s" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    save.run();
  };
  return (
    <>
      <div class="tools">
        <IconButton
          icon="back"
          label="Back to the files"
          onClick={() => (dirty ? setLeaving(true) : onClose())}
        />
        <code class="grow clip" title={path}>
          {path}
        </code>
        {edit?.text !== undefined && (
          <>
            <small class="muted" role="status">
              {dirty ? "Edited" : "No changes"}
            </small>
            <button
              class={dirty ? "small primary" : "small"}
              disabled={!running}
              aria-busy={save.busy}
              onClick={() => save.run()}
            >
              Save
            </button>
          </>
        )}
      </div>
      {save.error instanceof BerthError && save.error.status === 412 ? (
        <div class="note warn row" role="alert">
          <span>Someone changed or deleted this file while you edited it.</span>
          <button class="small" onClick={takeTheirs}>
            Take theirs
          </button>
          <button class="small" onClick={() => save.run(true)}>
            Overwrite with mine
          </button>
        </div>
      ) : (
        <Refusal error={save.error} />
      )}
      {!running && !dirty ? (
        <NoMachine />
      ) : (
        <Loaded load={{ ...load, data: edit }}>
          {({ text }) =>
            text === undefined ? (
              <Empty title="This cannot be edited here">
                It is not text, has mixed line ends, or is over 1 MiB. Download it instead.
              </Empty>
            ) : (
              <textarea
                class="fill editor"
                aria-label={`Content of ${path}`}
                spellcheck={false}
                autocapitalize="off"
                wrap="off"
                value={text}
                onInput={({ currentTarget: { value } }) => setEdit((old) => old && { ...old, text: value })}
                onKeyDown={onKeyDown}
              />
            )
          }
        </Loaded>
      )}
      {leaving && (
        <FormDialog
          title="Discard your edits?"
          action="Discard"
          danger
          onSubmit={discard}
          onClose={() => setLeaving(false)}
        >
          <p>
            <code>{path}</code> has edits that are not saved.
          </p>
        </FormDialog>
      )}
    </>
  );
}
