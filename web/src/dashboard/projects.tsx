// All projects. The server searches, filters and pages them.

import { ok, type Project } from "@berth/client";
import type { VNode } from "preact";
import { words } from "../shared/format";
import { SavedTimes } from "../shared/project";
import { useSession } from "../shared/session";
import { Ago, Badge, Empty, State } from "../shared/ui";
import { Choice, chosen, filter, Search, setFilters } from "./filters";
import { Page } from "./layout";
import { Listed, PAGE_SIZE, Table, useList } from "./list";
import { Named } from "./names";

export const PROJECT_STATES = ["starting", "running", "closing", "blocked", "failed", "closed"] as const;
const ORDERS = ["oldest"] as const;

export function ProjectsPage({ query }: { query: URLSearchParams }): VNode {
  const { api } = useSession().berth;
  const [search, owner] = [filter(query, "search"), filter(query, "owner")];
  const state = chosen(query, "state", PROJECT_STATES);
  const order = chosen(query, "order", ORDERS) ?? "newest";
  const list = useList(
    (cursor, signal) =>
      ok(
        api.GET("/v1/projects", {
          params: { query: { search, owner, state, order, cursor, limit: PAGE_SIZE } },
          signal,
        }),
      ),
    [api, search, owner, state, order],
  );
  const empty =
    (search ?? owner ?? state) ? (
      <Empty title="No project matches">
        <a href="#/projects">Show all projects</a>
      </Empty>
    ) : (
      <Empty title="No projects yet">
        Launch one from the canvas, or with <code>berth open NAME</code>.
      </Empty>
    );
  return (
    <Page title="Projects">
      <div class="row" role="search">
        <Search query={query} label="Search projects" hint="Name, id, owner or repository" />
        <Choice query={query} name="state" otherwise="Any state" choices={PROJECT_STATES} />
        <Choice
          query={query}
          name="order"
          otherwise="Newest first"
          choices={ORDERS}
          titles={{ oldest: "Oldest first" }}
        />
        {owner && (
          <span class="row">
            <span>
              Owned by <Named among="owners" id={owner} />
            </span>
            <button type="button" class="small" onClick={() => setFilters({ owner: "" })}>
              Any owner
            </button>
          </span>
        )}
      </div>
      <div class="panel sheet">
        <Listed list={list} of="projects" empty={empty}>
          {(projects) => (
            <Table
              items={projects}
              columns={{
                Project: ({ id, name, canvas_id }) => (
                  <>
                    <a href={`#/projects/${id}`}>{name}</a>{" "}
                    {canvas_id !== name && <small class="muted">{canvas_id}</small>}
                  </>
                ),
                State: (project) => <Standing project={project} />,
                Owner: (project) => <Named among="owners" id={project.owner} />,
                Work: (project) => <Work project={project} />,
                Created: (project) => <Ago time={project.created_at} />,
              }}
            />
          )}
        </Listed>
      </div>
    </Page>
  );
}

function Standing({ project: { state, reason } }: { project: Project }): VNode {
  return (
    <>
      <State state={state} /> {reason && <small class="muted">{words(reason.code)}</small>}
    </>
  );
}

function Work({ project }: { project: Project }): VNode {
  const { error } = project.saved;
  return (
    <>
      <span class="muted">
        <SavedTimes project={project} />
      </span>{" "}
      {error && <Badge tone="bad">{words(error.code)}</Badge>}
    </>
  );
}
