// The project's secret variables, whose values go in and never come back.

import { ok } from "@berth/client";
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { useLoad } from "../../shared/hooks";
import { Empty, Field, FormDialog, Loaded, textOf } from "../../shared/ui";
import { IconButton, Scroll } from "../pieces";
import { useWorkspace } from "../workspace";
import { RUNTIMES } from "./agent-dialog";

const ROUTE = "/v1/projects/{id}/credentials/{name}";

export function Credentials(): VNode {
  const { berth, id } = useWorkspace();
  const list = useLoad(
    (signal) => ok(berth.api.GET("/v1/projects/{id}/credentials", { params: { path: { id } }, signal })),
    [berth, id],
    10_000,
  );
  const [adding, setAdding] = useState(false);
  const [removing, setRemoving] = useState<string>();
  const connect = (form: FormData) => {
    const body = { value: textOf(form, "value"), persist: form.has("persist") };
    return ok(berth.api.PUT(ROUTE, { params: { path: { id, name: textOf(form, "name") } }, body })).then(
      list.reload,
    );
  };
  const remove = (name: string) =>
    ok(berth.api.DELETE(ROUTE, { params: { path: { id, name } } })).then(list.reload);
  return (
    <>
      <div class="tools">
        <small class="muted grow">Variables that are never saved.</small>
        <button class="small" onClick={() => setAdding(true)}>
          Connect one
        </button>
      </div>
      <Loaded load={list}>
        {({ items }) =>
          items.length ? (
            <Scroll label="Connected credentials">
              <ul class="rows">
                {items.map(({ name, persist }) => (
                  <li key={name}>
                    <div class="grow lines">
                      <code>{name}</code>
                      <small class="muted">
                        {persist ? "Until it is removed" : "Until the project closes"}
                      </small>
                    </div>
                    <IconButton icon="delete" label={`Remove ${name}`} onClick={() => setRemoving(name)} />
                  </li>
                ))}
              </ul>
            </Scroll>
          ) : (
            <Empty title="No credentials">Connect an agent's API key here.</Empty>
          )
        }
      </Loaded>
      {adding && (
        <FormDialog
          title="Connect a credential"
          action="Connect"
          onSubmit={connect}
          onClose={() => setAdding(false)}
        >
          <Field label="Name" hint="Letters, digits and underscores. It replaces one of the same name.">
            <input
              name="name"
              list="credential-names"
              required
              pattern="[A-Za-z_]\w*"
              maxLength={255}
              autocomplete="off"
            />
          </Field>
          <datalist id="credential-names">
            {Object.values(RUNTIMES).map(
              ({ credential }) => credential && <option key={credential} value={credential} />,
            )}
          </datalist>
          <Field label="Value" hint="Programs that start from now on get it, so every member can read it.">
            <input name="value" type="password" required autocomplete="off" />
          </Field>
          <label class="row">
            <input name="persist" type="checkbox" /> Keep it after the project closes
          </label>
        </FormDialog>
      )}
      {removing && (
        <FormDialog
          title={`Remove ${removing}?`}
          action="Remove"
          danger
          onSubmit={() => remove(removing)}
          onClose={() => setRemoving(undefined)}
        >
          <p>Programs that are running keep it.</p>
        </FormDialog>
      )}
    </>
  );
}
