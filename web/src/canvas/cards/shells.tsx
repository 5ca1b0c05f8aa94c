// The machine's terminals, which all members share.

import { ok, type Schemas } from "@berth/client";
import type { VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { useAction, useLoad } from "../../shared/hooks";
import { Empty, ErrorNote, FormDialog, Loaded } from "../../shared/ui";
import { IconButton, NoMachine, Tabs } from "../pieces";
import { useWorkspace } from "../workspace";
import { TerminalView } from "./terminal";

type Terminal = Schemas["Terminal"];

export function Shells(): VNode {
  return useWorkspace().running ? <Running /> : <NoMachine />;
}

function Running(): VNode {
  const { berth, id, agents, terminal: picked, showTerminal } = useWorkspace();
  const terminals = useLoad(
    async (signal) =>
      (await ok(berth.api.GET("/v1/projects/{id}/terminals", { params: { path: { id } }, signal }))).items,
    [berth, id],
    3000,
  );
  const { data, reload } = terminals;
  const [ending, setEnding] = useState<Terminal>();
  const tools = useRef<HTMLDivElement>(null);
  useEffect(() => {
    if (!picked) return;
    reload();
    tools.current?.scrollIntoView({ block: "nearest" });
  }, [picked, reload]);
  const create = useAction(async () =>
    showTerminal(
      (await ok(berth.api.POST("/v1/projects/{id}/terminals", { params: { path: { id } }, body: {} }))).id,
    ),
  );
  const end = (terminal: string) =>
    ok(
      berth.api.DELETE("/v1/projects/{id}/terminals/{terminal}", { params: { path: { id, terminal } } }),
    ).then(reload);
  const forget = useAction(end);
  const current = data?.find((terminal) => terminal.id === picked) ?? data?.[0];
  const label = ({ agent_id, exit_code }: Terminal, index: number): VNode => (
    <span class="clip">
      {agents.data?.find((agent) => agent.id === agent_id)?.name ?? "Shell"} {index + 1}
      {exit_code != null && ", ended"}
    </span>
  );
  return (
    <>
      <div class="tools" ref={tools}>
        <Tabs items={data ?? []} current={current} label={label} onPick={showTerminal} />
        <button class="small" aria-busy={create.busy} onClick={() => create.run()}>
          New terminal
        </button>
        {current && (
          <IconButton
            icon="delete"
            label="End this terminal"
            onClick={() => (current.exit_code == null ? setEnding(current) : forget.run(current.id))}
          />
        )}
      </div>
      <ErrorNote error={create.error ?? forget.error} />
      <Loaded load={terminals}>
        {() =>
          current ? (
            <div class="fill">
              <TerminalView
                key={current.id}
                berth={berth}
                projectId={id}
                terminalId={current.id}
                wanted={current.id === picked}
              />
            </div>
          ) : (
            <Empty title="No terminals">Every member sees one, and can type in it.</Empty>
          )
        }
      </Loaded>
      {ending && (
        <FormDialog
          title="End this terminal?"
          action="End it"
          danger
          onSubmit={() => end(ending.id)}
          onClose={() => setEnding(undefined)}
        >
          <p>What runs in it is stopped, for everyone.</p>
        </FormDialog>
      )}
    </>
  );
}
