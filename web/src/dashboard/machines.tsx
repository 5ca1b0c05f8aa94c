// All machines by state, and approving or revoking one.

import { ok, type Schemas } from "@berth/client";
import type { VNode } from "preact";
import { words } from "../shared/format";
import { PairedActions } from "../shared/paired";
import { useProject } from "../shared/project";
import { useSession } from "../shared/session";
import { Ago, Badge, Empty, FormDialog, Loaded, State } from "../shared/ui";
import { Choice, chosen, filter, setFilters } from "./filters";
import { None, Opens, Page, REFRESH_MS } from "./layout";
import { Listed, PAGE_SIZE, Table, useList } from "./list";
import { Logs } from "./logs";
import { Named } from "./names";
import { Losses } from "./project/losses";

type Machine = Schemas["MachineDetails"];

const STATES = [
  "blank",
  "claimed",
  "retired",
  "destroyed",
  "awaiting_approval",
  "approved",
  "revoked",
] as const;

export function MachinesPage({ query }: { query: URLSearchParams }): VNode {
  const { api } = useSession().berth;
  const [state, project] = [chosen(query, "state", STATES), filter(query, "project")];
  const list = useList(
    (cursor, signal) =>
      ok(
        api.GET("/v1/machines", {
          params: { query: { state, project, cursor, limit: PAGE_SIZE } },
          signal,
        }),
      ),
    [api, state, project],
  );
  const empty = (
    <Empty title={state ? `No machines are ${words(state).toLowerCase()}` : "No machines"}>
      Each open project has one, and the warm pool keeps blank ones ready.
    </Empty>
  );
  return (
    <Page title="Machines">
      <div class="row" role="search">
        <Choice query={query} name="state" otherwise="All but destroyed" choices={STATES} />
        {project && (
          <>
            <span>
              Of <Named among="projects" id={project} />
            </span>
            <button type="button" class="small" onClick={() => setFilters({ project: "" })}>
              Any project
            </button>
          </>
        )}
      </div>
      <div class="panel sheet">
        <Listed list={list} of="machines" empty={empty}>
          {(machines) => (
            <Table
              items={machines}
              columns={{
                Machine: ({ id, node, last_termination, paired }) => (
                  <>
                    <code>{id}</code>
                    {paired && <small class="muted excerpt">Paired: {paired.host.name}</small>}
                    {node && <small class="muted excerpt">On {node}</small>}
                    {last_termination && <small class="muted excerpt">Last ended: {last_termination}</small>}
                  </>
                ),
                State: (machine) => (
                  <>
                    <State state={machine.state} />{" "}
                    {inService(machine) && !machine.connected && <Connected connected={false} />}
                  </>
                ),
                Project: ({ project }) => (project ? <Named among="projects" id={project} /> : <None />),
                Image: ({ image, digest }) => <code title={digest ?? undefined}>{image}</code>,
                Size: ({ size }) => size,
                [state === "destroyed" ? "Destroyed" : "Created"]: (machine: Machine) => (
                  <Ago time={machine.destroyed_at ?? machine.created_at} />
                ),
              }}
              actions={
                state === "destroyed"
                  ? undefined
                  : (machine) =>
                      machine.paired ? (
                        <PairedActions machine={machine} done={list.reload} />
                      ) : (
                        <>
                          <Logs machine={machine.id} />
                          {inService(machine) && (
                            <Opens label="Revoke" about={machine.id} class="small">
                              {(close) => <Revoke machine={machine} close={close} done={list.reload} />}
                            </Opens>
                          )}
                        </>
                      )
              }
            />
          )}
        </Listed>
      </div>
    </Page>
  );
}

function inService({ state }: Machine): boolean {
  return state === "blank" || state === "claimed" || state === "approved";
}

export function Connected({ connected }: { connected: boolean }): VNode {
  return connected ? <Badge tone="good">Connected</Badge> : <Badge tone="warn">Not connected</Badge>;
}

function Revoke({ machine, close, done }: { machine: Machine; close: () => void; done: () => void }): VNode {
  const { api } = useSession().berth;
  const { id, project } = machine;
  const revoke = (): Promise<void> =>
    ok(
      api.POST("/v1/machines/{machine}/revoke", {
        params: { path: { machine: id } },
        body: project ? { force: "discard" } : {},
      }),
    ).then(done);
  return (
    <FormDialog title={`Revoke ${id}`} action="Revoke" danger onSubmit={revoke} onClose={close}>
      <p>Its key stops counting, and it is destroyed.</p>
      {project ? (
        <Consequences id={project} />
      ) : (
        <p>It is blank, so nothing is lost. The pool starts another.</p>
      )}
      {/* A blank machine may be claimed while this is open, and a click that was meant for that must not count. */}
      {project && (
        <label class="row">
          <input type="checkbox" required /> Give up what is not saved
        </label>
      )}
    </FormDialog>
  );
}

function Consequences({ id }: { id: string }): VNode {
  const load = useProject(id, REFRESH_MS);
  return (
    <Loaded load={load}>
      {(project) => (
        <>
          <p>
            <strong>{project.name}</strong>{" "}
            {project.desired_state === "closed" ? "finishes its close" : "goes on with a new machine"} from
            its last checkpoint. What runs in the machine is stopped.
          </p>
          <Losses project={project} edits />
        </>
      )}
    </Loaded>
  );
}
