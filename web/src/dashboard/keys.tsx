// The keys of an owner or of an application.

import { type Berth, ok, type Page, type Schemas } from "@berth/client";
import type { VNode } from "preact";
import { useMemo, useState } from "preact/hooks";
import { useSession } from "../shared/session";
import { Ago, Copyable, Empty, Field, FormDialog, textOf } from "../shared/ui";
import { None, Opens, Section } from "./layout";
import { Listed, Table, useList } from "./list";

type Key = Schemas["Key"];
type Holder = "owner" | "application";

interface Routes {
  list: (cursor: string | undefined, signal: AbortSignal) => Promise<Page<Key>>;
  create: (body: { name?: string }) => Promise<Key>;
  revoke: (key: string) => Promise<unknown>;
}

const ROUTES: Record<Holder, (berth: Berth, id: string) => Routes> = {
  owner: ({ api }, owner) => ({
    list: (cursor, signal) =>
      ok(api.GET("/v1/owners/{owner}/keys", { params: { path: { owner }, query: { cursor } }, signal })),
    create: (body) => ok(api.POST("/v1/owners/{owner}/keys", { params: { path: { owner } }, body })),
    revoke: (key) => ok(api.DELETE("/v1/owners/{owner}/keys/{key}", { params: { path: { owner, key } } })),
  }),
  application: ({ api }, application) => ({
    list: (cursor, signal) =>
      ok(
        api.GET("/v1/applications/{application}/keys", {
          params: { path: { application }, query: { cursor } },
          signal,
        }),
      ),
    create: (body) =>
      ok(api.POST("/v1/applications/{application}/keys", { params: { path: { application } }, body })),
    revoke: (key) =>
      ok(api.DELETE("/v1/applications/{application}/keys/{key}", { params: { path: { application, key } } })),
  }),
};

export function Keys({ of, id }: { of: Holder; id: string }): VNode {
  const { berth } = useSession();
  const routes = useMemo(() => ROUTES[of](berth, id), [of, berth, id]);
  const list = useList((cursor, signal) => routes.list(cursor, signal), [routes]);
  const [made, setMade] = useState<Key>();
  const create = async (form: FormData): Promise<void> => {
    setMade(await routes.create({ name: textOf(form, "name") || undefined }));
    list.reload();
  };
  const revoke = async (key: Key): Promise<void> => {
    await routes.revoke(key.id);
    if (made?.id === key.id) setMade(undefined);
    list.reload();
  };
  const adding = (
    <Opens label="New key" class="small">
      {(close) => (
        <FormDialog title="New key" action="Create key" onSubmit={create} onClose={close}>
          <Field label="Name" hint="Optional. Say where it is used. A key lasts until it is revoked.">
            <input name="name" maxLength={200} autocomplete="off" />
          </Field>
        </FormDialog>
      )}
    </Opens>
  );
  return (
    <Section title="Keys" actions={adding}>
      <Secret secret={made?.key} dismiss={() => setMade(undefined)} />
      <Listed
        list={list}
        of="keys"
        empty={<Empty title="No keys">A key lets a program act as this {of}.</Empty>}
      >
        {(keys) => (
          <Table
            items={keys}
            columns={{
              Name: ({ name }) => name ?? <None>Unnamed</None>,
              Id: ({ id }) => <code>{id}</code>,
              Created: ({ created_at }) => <Ago time={created_at} />,
            }}
            actions={(key) => (
              <Opens label="Revoke" about={key.name ?? key.id} class="small">
                {(close) => (
                  <FormDialog
                    title={`Revoke ${key.name ?? key.id}`}
                    action="Revoke"
                    danger
                    onSubmit={() => revoke(key)}
                    onClose={close}
                  >
                    <p>
                      The key stops working at once, and so does every token that it has minted. This cannot
                      be undone.
                    </p>
                  </FormDialog>
                )}
              </Opens>
            )}
          />
        )}
      </Listed>
    </Section>
  );
}

/** A new key, which is held nowhere else and goes with the page. */
export function Secret({ secret, dismiss }: { secret?: string | null; dismiss: () => void }): VNode {
  return (
    <div role="status" class="outcome">
      {secret && (
        <div class="note good stack">
          <div class="row">
            <strong class="grow">Copy this key now. It is not shown again.</strong>
            <button type="button" class="small" onClick={dismiss}>
              Done
            </button>
          </div>
          <Copyable text={secret} />
        </div>
      )}
    </div>
  );
}
