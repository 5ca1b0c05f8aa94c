// The workspace's files: browsing, adding, downloading and deleting.

import { BerthError, type Schemas } from "@berth/client";
import type { VNode } from "preact";
import { useRef, useState } from "preact/hooks";
import { bytes } from "../../shared/format";
import { asError, useAction, usePages } from "../../shared/hooks";
import { Empty, Field, FormDialog, Loaded, textOf } from "../../shared/ui";
import { download } from "../content";
import { drafts } from "../drafts";
import { Icon, IconButton, NoMachine, Refusal, Scroll } from "../pieces";
import { useReloadOn, useWorkspace } from "../workspace";
import { Editor } from "./editor";

type Entry = Schemas["FileEntry"];

export function Files(): VNode {
  const { id, running } = useWorkspace();
  const [names, setNames] = useState<string[]>([]);
  const [file, setFile] = useState(drafts.get(id)?.path);
  // The editor stays when the machine goes, since it may hold the only copy of an edit.
  if (file !== undefined) return <Editor key={file} path={file} onClose={() => setFile(undefined)} />;
  return running ? <Directory names={names} onEnter={setNames} onOpen={setFile} /> : <NoMachine />;
}

const exists = (error: unknown): boolean => error instanceof BerthError && error.status === 412;

function Directory(props: {
  names: string[];
  onEnter: (names: string[]) => void;
  onOpen: (path: string) => void;
}): VNode {
  const { names, onEnter, onOpen } = props;
  const { berth, id, timeline } = useWorkspace();
  const directory = names.join("/");
  const pathOf = (name: string): string => [...names, name].join("/");
  // Polled as well, since an ignored file makes no checkpoint.
  const list = usePages(
    (cursor, signal) => berth.listFiles(id, directory, { cursor, limit: 200, signal }),
    [berth, id, directory],
    5000,
  );
  useReloadOn(timeline, /^checkpoint\.saved/, list.reload);
  const [creating, setCreating] = useState(false);
  const [deleting, setDeleting] = useState<Entry>();
  const [replacing, setReplacing] = useState<File[]>([]);
  const picker = useRef<HTMLInputElement>(null);
  const act = useAction((work: () => Promise<unknown>) => work().finally(list.reload));

  const create = async (form: FormData): Promise<void> => {
    const path = pathOf(textOf(form, "name"));
    if (path.endsWith("/")) return berth.writeFile(id, path, null).then(list.reload);
    await berth.writeFile(id, path, "", { ifMatch: null }).catch((error: unknown) => {
      throw exists(error) ? new Error("There is a file of that name already.") : error;
    });
    onOpen(path);
  };
  const upload = async (files: File[], ifMatch?: null): Promise<void> => {
    const [taken, failures]: [File[], string[]] = [[], []];
    for (const file of files)
      await berth.writeFile(id, pathOf(file.name), file, { ifMatch }).catch((error: unknown) => {
        if (exists(error)) taken.push(file);
        else failures.push(`${file.name} is not uploaded: ${asError(error).message}`);
      });
    if (ifMatch === null) setReplacing(taken);
    if (failures.length) throw new Error(failures.join(" "));
  };
  const choose = ({ currentTarget: input }: { currentTarget: HTMLInputElement }): void => {
    const files = [...(input.files ?? [])];
    input.value = "";
    act.run(() => upload(files, null));
  };
  const enter = async ({ name, kind }: Entry): Promise<void> => {
    const leadsToDirectory = () => berth.listFiles(id, pathOf(name), { limit: 1 }).then(Boolean, () => false);
    if (kind === "directory" || (kind === "symlink" && (await leadsToDirectory()))) onEnter([...names, name]);
    else onOpen(pathOf(name));
  };
  const save = async (name: string) => download(name, await (await berth.readFile(id, pathOf(name))).blob());
  const remove = ({ name, kind }: Entry) =>
    berth.deleteFile(id, pathOf(name), { recursive: kind === "directory" }).then(list.reload);

  const isShown = ({ name }: Entry): boolean => pathOf(name) !== ".git";
  const row = (entry: Entry): VNode => (
    <li key={entry.name}>
      <button class="quiet entry" disabled={entry.kind === "other"} onClick={() => void enter(entry)}>
        <Icon name={entry.kind === "directory" ? "directory" : "file"} />
        <span class="clip">{entry.name}</span>
        {entry.target && <span class="clip muted">→ {entry.target}</span>}
      </button>
      {entry.kind === "file" && (
        <>
          <small class="muted">{bytes(entry.size)}</small>
          <IconButton
            icon="download"
            label={`Download ${entry.name}`}
            onClick={() => act.run(() => save(entry.name))}
          />
        </>
      )}
      <IconButton icon="delete" label={`Delete ${entry.name}`} onClick={() => setDeleting(entry)} />
    </li>
  );
  return (
    <>
      <div class="tools">
        <nav class="tabs crumbs" aria-label="Directory">
          {["workspace", ...names].map((name, depth) => (
            <button
              key={depth}
              class="small quiet"
              aria-current={depth === names.length && "location"}
              onClick={() => onEnter(names.slice(0, depth))}
            >
              <span class="clip">{name}</span>
            </button>
          ))}
        </nav>
        <button class="small" onClick={() => setCreating(true)}>
          New
        </button>
        <button class="small" aria-busy={act.busy} onClick={() => act.busy || picker.current?.click()}>
          Upload
        </button>
        <input ref={picker} type="file" multiple hidden onChange={choose} />
      </div>
      <Refusal error={act.error} />
      <Loaded load={list}>
        {(items) =>
          items.some(isShown) ? (
            <Scroll label="Entries">
              <ul class="entries">
                {items
                  .filter(isShown)
                  .toSorted((a, b) => Number(b.kind === "directory") - Number(a.kind === "directory"))
                  .map(row)}
              </ul>
              {list.more && (
                <button class="small quiet" onClick={list.more}>
                  Show more
                </button>
              )}
            </Scroll>
          ) : (
            <Empty title="This directory is empty" />
          )
        }
      </Loaded>
      {creating && (
        <FormDialog title="New file" action="Create" onSubmit={create} onClose={() => setCreating(false)}>
          <Field label="Name" hint="End it with / to make a directory.">
            <input name="name" required pattern=".*\S.*" autocomplete="off" />
          </Field>
        </FormDialog>
      )}
      {deleting && (
        <FormDialog
          title={`Delete ${deleting.name}?`}
          action="Delete"
          danger
          onSubmit={() => remove(deleting)}
          onClose={() => setDeleting(undefined)}
        >
          <p>
            {deleting.kind === "directory" && "All that is in it goes too. "}A checkpoint can bring back only
            what it saved, which an ignored or secret file is not.
          </p>
        </FormDialog>
      )}
      {replacing.length > 0 && (
        <FormDialog
          title="Replace what is there?"
          action="Replace"
          danger
          onSubmit={() => upload(replacing).then(list.reload)}
          onClose={() => setReplacing([])}
        >
          <p>
            This directory already has <code>{replacing.map(({ name }) => name).join(", ")}</code>.
          </p>
        </FormDialog>
      )}
    </>
  );
}
