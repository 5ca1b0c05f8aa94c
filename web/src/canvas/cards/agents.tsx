// The project's agents: one's conversation and prompt, and what any of them asks for.

import { ok, type Schemas } from "@berth/client";
import type { VNode } from "preact";
import { useRef, useState } from "preact/hooks";
import { useAction } from "../../shared/hooks";
import { Empty, ErrorNote, Loaded, State, submitting } from "../../shared/ui";
import { randomId, Tabs } from "../pieces";
import { useWorkspace } from "../workspace";
import { AgentDialog, RUNTIMES } from "./agent-dialog";
import { Approvals } from "./approvals";
import { Conversation } from "./conversation";

type Agent = Schemas["Agent"];

export function Agents(): VNode {
  const { agents } = useWorkspace();
  const [picked, pick] = useState<string>();
  const [dialog, setDialog] = useState<{ agent?: Agent }>();
  const [drafts, setDrafts] = useState<Record<string, string>>({});
  const current = agents.data?.find(({ id }) => id === picked) ?? agents.data?.[0];
  const label = ({ name, state }: Agent): VNode => (
    <>
      <span class="clip">{name}</span>
      {state === "working" && <span class="spinner" role="img" aria-label="working" />}
    </>
  );
  return (
    <>
      <div class="tools">
        <Tabs items={agents.data ?? []} current={current} label={label} onPick={pick} />
        <button class="small" onClick={() => setDialog({})}>
          Add agent
        </button>
      </div>
      <Loaded load={agents}>
        {() =>
          current ? (
            <>
              <Conversation key={current.id} agent={current} />
              <Approvals />
              <Prompt
                key={`prompt ${current.id}`}
                agent={current}
                draft={drafts[current.id] ?? ""}
                setDraft={(draft) => setDrafts((old) => ({ ...old, [current.id]: draft }))}
                onSettings={() => setDialog({ agent: current })}
              />
            </>
          ) : (
            <Empty title="No agents yet">Add one, and give it work.</Empty>
          )
        }
      </Loaded>
      {dialog && <AgentDialog agent={dialog.agent} onSaved={pick} onClose={() => setDialog(undefined)} />}
    </>
  );
}

function Prompt(props: {
  agent: Agent;
  draft: string;
  setDraft: (draft: string) => void;
  onSettings: () => void;
}): VNode {
  const { agent, draft, setDraft } = props;
  const { berth, owner, id, running, showTerminal } = useWorkspace();
  const sender = (agent.machine_id && owner) || berth;
  // Sending a prompt again after a lost answer must not run it twice.
  const attempt = useRef<{ prompt: string; key: string }>();
  const field = useRef<HTMLTextAreaElement>(null);
  const send = useAction(async () => {
    if (!draft.trim()) return;
    if (attempt.current?.prompt !== draft) attempt.current = { prompt: draft, key: randomId(16) };
    const params = { path: { id }, header: { "Idempotency-Key": attempt.current.key } };
    await ok(
      sender.api.POST("/v1/projects/{id}/requests", { params, body: { agent_id: agent.id, prompt: draft } }),
    );
    attempt.current = undefined;
    const typed = field.current?.value ?? draft;
    setDraft(typed.startsWith(draft) ? typed.slice(draft.length) : typed);
  });
  const logIn = useAction(async () => {
    const body = { agent_id: agent.id };
    showTerminal(
      (await ok(berth.api.POST("/v1/projects/{id}/terminals", { params: { path: { id } }, body }))).id,
    );
  });
  const onKeyDown = (event: KeyboardEvent): void => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    send.run();
  };
  const runtime = RUNTIMES[agent.runtime];
  return (
    <form class="foot" onSubmit={submitting(() => send.run())}>
      {agent.state === "needs_login" && !agent.machine_id && (
        <p>
          <State state={agent.state} />{" "}
          {runtime?.login ? (
            <>
              Connect <code>{runtime.credential}</code>, or run <code>{runtime.login}</code> in its terminal.
            </>
          ) : (
            "Connect its credential, or log in from its terminal."
          )}
        </p>
      )}
      <ErrorNote error={send.error ?? logIn.error} />
      <textarea
        ref={field}
        aria-label={`Prompt for ${agent.name}`}
        placeholder={`${agent.runtime === "shell" ? "A shell command" : "What to do"}. Shift+Enter adds a line.`}
        rows={2}
        value={draft}
        disabled={!running}
        onInput={(event) => setDraft(event.currentTarget.value)}
        onKeyDown={onKeyDown}
      />
      <div class="row">
        <small class="muted grow clip">
          {runtime?.name ?? agent.runtime}
          {agent.machine_id && ", on a paired computer"}
        </small>
        {!agent.machine_id && (
          <button
            type="button"
            class="small quiet"
            disabled={!running}
            aria-busy={logIn.busy}
            onClick={() => logIn.run()}
          >
            Its terminal
          </button>
        )}
        <button type="button" class="small quiet" onClick={props.onSettings}>
          Settings
        </button>
        <button class="small primary" disabled={!running} aria-busy={send.busy}>
          Send
        </button>
      </div>
    </form>
  );
}
