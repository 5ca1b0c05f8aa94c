// One owner: its quota, its keys and its forge.

import { ok, type Schemas } from "@berth/client";
import type { VNode } from "preact";
import { navigate, useLoad } from "../../shared/hooks";
import { useSession } from "../../shared/session";
import { Ago, Facts, Field, FormDialog, textOf } from "../../shared/ui";
import { Keys } from "../keys";
import { Opens, Page, PageOf, REFRESH_MS, Section } from "../layout";
import { forgetName, Named } from "../names";
import { Forge } from "./forge";
import { Quota, QuotaField, quotaIn } from "./quota";

const PARENT: [string, string] = ["Owners", "#/owners"];

export function OwnerPage({ id }: { id: string }): VNode {
  const { api } = useSession().berth;
  const load = useLoad(
    (signal) => ok(api.GET("/v1/owners/{owner}", { params: { path: { owner: id } }, signal })),
    [api, id],
    REFRESH_MS,
  );
  return (
    <PageOf title="Owner" parent={PARENT} load={load}>
      {(owner) => <Details owner={owner} reload={load.reload} />}
    </PageOf>
  );
}

function Details({ owner, reload }: { owner: Schemas["Owner"]; reload: () => void }): VNode {
  const { api } = useSession().berth;
  const { id, name, application } = owner;
  const params = { path: { owner: id } };
  const change = async (form: FormData): Promise<void> => {
    await ok(
      api.PATCH("/v1/owners/{owner}", {
        params,
        body: { name: textOf(form, "name"), max_machines: quotaIn(form) },
      }),
    );
    forgetName(id);
    reload();
  };
  const remove = async (): Promise<void> => {
    await ok(api.DELETE("/v1/owners/{owner}", { params }));
    navigate(PARENT[1], true);
  };
  const actions = (
    <>
      <a class="button" href={`#/projects?owner=${id}`}>
        Its projects
      </a>
      <Opens label="Edit">
        {(close) => (
          <FormDialog title={`Edit ${name}`} action="Save" onSubmit={change} onClose={close}>
            <Field label="Name">
              <input name="name" required maxLength={200} autocomplete="off" defaultValue={name} />
            </Field>
            <QuotaField value={owner.max_machines} />
          </FormDialog>
        )}
      </Opens>
      {id !== "default" && (
        <Opens label="Delete">
          {(close) => (
            <FormDialog
              title={`Delete ${name}`}
              action="Delete owner"
              danger
              onSubmit={remove}
              onClose={close}
            >
              <p>
                Its keys and tokens stop working at once. An owner that has projects, even closed ones, cannot
                be deleted.
              </p>
            </FormDialog>
          )}
        </Opens>
      )}
    </>
  );
  return (
    <Page title={name} parent={PARENT} actions={actions}>
      <div class="tiles">
        <Section title="Details" actions={<a href={`#/audit?owner=${id}`}>Audit log</a>}>
          <Facts
            facts={{
              Id: <code>{id}</code>,
              "External id": owner.external_id,
              Application: application && <Named among="applications" id={application} />,
              Machines: <Quota owner={owner} />,
              Created: owner.id !== "default" && <Ago time={owner.created_at} />,
            }}
          />
        </Section>
        <Forge owner={id} />
      </div>
      <Keys of="owner" id={id} />
    </Page>
  );
}
