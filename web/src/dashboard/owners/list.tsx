// All owners, and creating one.

import { ok } from "@berth/client";
import type { VNode } from "preact";
import { navigate } from "../../shared/hooks";
import { useSession } from "../../shared/session";
import { Ago, Empty, Field, FormDialog, textOf } from "../../shared/ui";
import { filter, Search } from "../filters";
import { None, Opens, Page } from "../layout";
import { Listed, PAGE_SIZE, Table, useList } from "../list";
import { Named } from "../names";
import { Quota, QuotaField, quotaIn } from "./quota";

export function OwnersPage({ query }: { query: URLSearchParams }): VNode {
  const { api } = useSession().berth;
  const search = filter(query, "search");
  const list = useList(
    (cursor, signal) =>
      ok(api.GET("/v1/owners", { params: { query: { search, cursor, limit: PAGE_SIZE } }, signal })),
    [api, search],
  );
  const create = async (form: FormData): Promise<void> => {
    const body = {
      name: textOf(form, "name"),
      external_id: textOf(form, "external_id") || undefined,
      max_machines: quotaIn(form),
    };
    navigate(`#/owners/${(await ok(api.POST("/v1/owners", { body }))).id}`);
  };
  const adding = (
    <Opens label="New owner" class="primary">
      {(close) => (
        <FormDialog title="New owner" action="Create owner" onSubmit={create} onClose={close}>
          <Field label="Name" hint="A person or a team.">
            <input name="name" required maxLength={200} autocomplete="off" />
          </Field>
          <Field label="External id" hint="Optional. Your own id for it.">
            <input name="external_id" maxLength={200} autocomplete="off" />
          </Field>
          <QuotaField />
        </FormDialog>
      )}
    </Opens>
  );
  const empty = (
    <Empty title="No owner matches">
      <a href="#/owners">Show all owners</a>
    </Empty>
  );
  return (
    <Page title="Owners" actions={adding}>
      <div class="row" role="search">
        <Search query={query} label="Search owners" hint="Name or id" />
      </div>
      <div class="panel sheet">
        <Listed list={list} of="owners" empty={empty}>
          {(owners) => (
            <Table
              items={owners}
              columns={{
                Owner: ({ id, name, external_id }) => (
                  <>
                    <a href={`#/owners/${id}`}>{name}</a> <small class="muted">{external_id}</small>
                  </>
                ),
                Machines: (owner) => <Quota owner={owner} />,
                Application: ({ application }) =>
                  application ? <Named among="applications" id={application} /> : <None />,
                Created: ({ id, created_at }) =>
                  id === "default" ? "With Berth" : <Ago time={created_at} />,
              }}
            />
          )}
        </Listed>
      </div>
    </Page>
  );
}
