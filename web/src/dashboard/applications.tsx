// Applications: the back ends that create owners and act for them.

import { ok } from "@berth/client";
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { navigate, useLoad } from "../shared/hooks";
import { useSession } from "../shared/session";
import { Ago, Empty, Facts, Field, FormDialog, textOf } from "../shared/ui";
import { Keys, Secret } from "./keys";
import { Opens, Page, PageOf, REFRESH_MS, Section } from "./layout";
import { Listed, PAGE_SIZE, Table, useList } from "./list";

const PARENT: [string, string] = ["Applications", "#/applications"];

export function ApplicationsPage(): VNode {
  const { api } = useSession().berth;
  const list = useList(
    (cursor, signal) =>
      ok(api.GET("/v1/applications", { params: { query: { cursor, limit: PAGE_SIZE } }, signal })),
    [api],
  );
  const [secret, setSecret] = useState<string | null>();
  const create = async (form: FormData): Promise<void> => {
    setSecret((await ok(api.POST("/v1/applications", { body: { name: textOf(form, "name") } }))).key);
    list.reload();
  };
  const adding = (
    <Opens label="New application" class="primary">
      {(close) => (
        <FormDialog title="New application" action="Create application" onSubmit={create} onClose={close}>
          <p>
            An application sets its owners' quotas and has none itself, so trust it with the capacity of the
            whole installation.
          </p>
          <Field label="Name">
            <input name="name" required maxLength={200} autocomplete="off" />
          </Field>
        </FormDialog>
      )}
    </Opens>
  );
  const empty = (
    <Empty title="No applications yet">
      An application is a back end that creates owners and acts for them.
    </Empty>
  );
  return (
    <Page title="Applications" actions={adding}>
      <Secret secret={secret} dismiss={() => setSecret(undefined)} />
      <div class="panel sheet">
        <Listed list={list} of="applications" empty={empty}>
          {(applications) => (
            <Table
              items={applications}
              columns={{
                Application: ({ id, name }) => <a href={`#/applications/${id}`}>{name}</a>,
                Id: ({ id }) => <code>{id}</code>,
                Created: ({ created_at }) => <Ago time={created_at} />,
              }}
            />
          )}
        </Listed>
      </div>
    </Page>
  );
}

export function ApplicationPage({ id }: { id: string }): VNode {
  const { api } = useSession().berth;
  const load = useLoad(
    (signal) =>
      ok(api.GET("/v1/applications/{application}", { params: { path: { application: id } }, signal })),
    [api, id],
    REFRESH_MS,
  );
  const remove = async (): Promise<void> => {
    await ok(api.DELETE("/v1/applications/{application}", { params: { path: { application: id } } }));
    navigate(PARENT[1], true);
  };
  return (
    <PageOf title="Application" parent={PARENT} load={load}>
      {({ name, created_at }) => (
        <Page
          title={name}
          parent={PARENT}
          actions={
            <Opens label="Delete">
              {(close) => (
                <FormDialog
                  title={`Delete ${name}`}
                  action="Delete application"
                  danger
                  onSubmit={remove}
                  onClose={close}
                >
                  <p>
                    Its keys stop working at once. An application that still has owners cannot be deleted.
                  </p>
                </FormDialog>
              )}
            </Opens>
          }
        >
          <Section title="Details">
            <Facts facts={{ Id: <code>{id}</code>, Created: <Ago time={created_at} /> }} />
          </Section>
          <Keys of="application" id={id} />
        </Page>
      )}
    </PageOf>
  );
}
