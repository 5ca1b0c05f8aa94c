// Adding an agent, and changing or deleting one.

import { ok, type Schemas } from "@berth/client";
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { words } from "../../shared/format";
import { nameOf } from "../../shared/paired";
import { Field, FormDialog, textOf } from "../../shared/ui";
import { useComputers } from "../computers";
import { IconButton } from "../pieces";
import { useWorkspace } from "../workspace";

type Runtime = Schemas["AgentRuntime"];
type Rule = Schemas["Rule"];

export const RUNTIMES: Partial<Record<Runtime, { name: string; credential?: string; login?: string }>> = {
  claude_code: { name: "Claude Code", credential: "ANTHROPIC_API_KEY", login: "claude auth login" },
  codex: { name: "Codex", credential: "OPENAI_API_KEY", login: "codex login --device-auth" },
  gemini: { name: "Gemini CLI", credential: "GEMINI_API_KEY", login: "NO_BROWSER=1 gemini" },
  shell: { name: "Shell" },
  acp: { name: "Another ACP agent" },
};

const KINDS: Schemas["ToolKind"][] = [
  "read",
  "edit",
  "delete",
  "move",
  "search",
  "execute",
  "fetch",
  "other",
];

export function AgentDialog(props: {
  agent?: Schemas["Agent"];
  onSaved: (id: string) => void;
  onClose: () => void;
}): VNode {
  const { agent, onClose } = props;
  const { berth, owner, id, project, admin, agents } = useWorkspace();
  const computers = (useComputers().data ?? []).filter(
    (machine) => machine.state !== "revoked" && (machine.project ?? id) === id,
  );
  const [place, setPlace] = useState<string>();
  const computer =
    computers.find((machine) => machine.id === place) ?? (project.cloud ? undefined : computers[0]);
  const paired = agent ? !!agent.machine_id : !!computer || !project.cloud;
  const detected = (paired ? computer?.paired?.host : project.machine)?.runtimes ?? [];
  const always: Runtime[] = paired ? [] : ["shell", "acp"];
  const offered = [...new Set([...detected.map(({ runtime }) => runtime), ...always])].filter(
    (it) => RUNTIMES[it],
  );
  const [picked, setRuntime] = useState<Runtime>();
  const runtime = agent?.runtime ?? offered.find((offer) => offer === picked) ?? offered[0] ?? "shell";
  const [rules, setRules] = useState(agent?.rules ?? []);
  const [deleting, setDeleting] = useState(false);
  const mayRule = admin || !agent;
  const { credential, login } = RUNTIMES[runtime] ?? {};

  const save = async (form: FormData): Promise<void> => {
    const given = rules.map((rule) => ({
      ...rule,
      path: rule.path?.trim() || null,
      command: rule.command?.trim() || null,
    }));
    const body = { name: textOf(form, "name"), rules: mayRule ? given : undefined };
    const command = runtime === "acp" && !paired ? ["sh", "-c", textOf(form, "command")] : undefined;
    const saved = await ok(
      agent
        ? berth.api.PATCH("/v1/projects/{id}/agents/{agent}", {
            params: { path: { id, agent: agent.id } },
            body,
          })
        : ((paired && owner) || berth).api.POST("/v1/projects/{id}/agents", {
            params: { path: { id } },
            body: { ...body, runtime, command, machine_id: computer?.id },
          }),
    );
    agents.reload();
    props.onSaved(saved.id);
  };

  if (agent && deleting) {
    const params = { path: { id, agent: agent.id } };
    const remove = () =>
      ok(berth.api.DELETE("/v1/projects/{id}/agents/{agent}", { params })).then(agents.reload);
    return (
      <FormDialog
        key="delete"
        title={`Delete ${agent.name}?`}
        action="Delete"
        danger
        onSubmit={remove}
        onClose={onClose}
      >
        <p>Its requests are cancelled, and its home goes with its login. Its work in the workspace stays.</p>
      </FormDialog>
    );
  }
  return (
    <FormDialog
      title={agent ? "Agent settings" : "Add an agent"}
      action={agent ? "Save" : "Add"}
      onSubmit={save}
      onClose={onClose}
    >
      <Field label="Name">
        <input name="name" defaultValue={agent?.name} required maxLength={100} autocomplete="off" />
      </Field>
      {!agent && (computers.length > 0 || paired) && (
        <Field
          label="Works on"
          hint={
            computers.length === 0 && "The project's owner must pair a computer first, and add the agent."
          }
        >
          <select
            value={computer?.id ?? ""}
            required={paired}
            onChange={(event) => setPlace(event.currentTarget.value)}
          >
            {project.cloud && <option value="">The project's machine</option>}
            {computers.map((machine) => (
              <option key={machine.id} value={machine.id}>
                {nameOf(machine)} ({machine.id})
              </option>
            ))}
          </select>
        </Field>
      )}
      {!agent && (
        <Field
          label="Runtime"
          hint={
            paired ? (
              "Those that the computer has, and allows. It reports them while berthd runs."
            ) : login ? (
              <>
                It needs the credential <code>{credential}</code>, or <code>{login}</code> in its terminal.
              </>
            ) : (
              "Claude Code, Codex and Gemini CLI are offered when the machine has them."
            )
          }
        >
          <select
            value={runtime}
            required
            onChange={(event) => setRuntime(event.currentTarget.value as Runtime)}
          >
            {offered.map((offer) => (
              <option key={offer} value={offer}>
                {RUNTIMES[offer]?.name} {detected.find((found) => found.runtime === offer)?.version}
              </option>
            ))}
          </select>
        </Field>
      )}
      {!agent && runtime === "acp" && !paired && (
        <Field
          label="Command"
          hint="A shell command that speaks the Agent Client Protocol on its standard streams."
        >
          <input name="command" required autocomplete="off" />
        </Field>
      )}
      <fieldset class="stack" disabled={!mayRule}>
        <legend>Rules</legend>
        <small class="muted">
          Deny outranks ask, which outranks allow. With no rule that applies,{" "}
          {paired
            ? "the computer's own rules decide, which these cannot loosen"
            : runtime === "shell"
              ? "the command runs"
              : "an admin is asked"}
          . A path is a pattern, like <code>src/**</code>. A command is plain words, like{" "}
          <code>git push</code>.{!admin && " Only an admin may allow, or change the rules later."}
        </small>
        {rules.map((rule, index) => (
          <RuleRow
            key={index}
            rule={rule}
            number={index + 1}
            mayAllow={admin || !!agent}
            onChange={(changed) => setRules(changed ? rules.with(index, changed) : rules.toSpliced(index, 1))}
          />
        ))}
      </fieldset>
      <div class="row">
        <button
          type="button"
          class="small"
          disabled={!mayRule}
          onClick={() => setRules([...rules, { action: "ask" }])}
        >
          Add a rule
        </button>
        <span class="grow" />
        {agent && (
          <button type="button" class="small quiet" onClick={() => setDeleting(true)}>
            Delete this agent
          </button>
        )}
      </div>
    </FormDialog>
  );
}

function RuleRow(props: {
  rule: Rule;
  number: number;
  mayAllow: boolean;
  onChange: (rule?: Rule) => void;
}): VNode {
  const { rule, number, onChange } = props;
  const bound = (field: keyof Rule) => ({
    "aria-label": `${words(field)} of rule ${number}`,
    value: rule[field] ?? "",
    onInput: (event: { currentTarget: { value: string } }) =>
      onChange({ ...rule, [field]: event.currentTarget.value || null }),
  });
  return (
    <div class="rule">
      <select {...bound("action")}>
        <option value="ask">Ask</option>
        <option value="deny">Deny</option>
        {props.mayAllow && <option value="allow">Allow</option>}
      </select>
      <select {...bound("kind")}>
        <option value="">Any tool</option>
        {KINDS.map((kind) => (
          <option key={kind} value={kind}>
            {words(kind)}
          </option>
        ))}
      </select>
      <input {...bound("path")} placeholder="Any path" maxLength={256} />
      <input {...bound("command")} placeholder="Any command" maxLength={256} />
      <IconButton icon="close" label={`Remove rule ${number}`} onClick={() => onChange()} />
    </div>
  );
}
