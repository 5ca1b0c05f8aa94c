// Closing a project, with and without force.

import { ok, type Project, type Schemas } from "@berth/client";
import type { ComponentChildren, VNode } from "preact";
import { useId, useState } from "preact/hooks";
import { useSession } from "../../shared/session";
import { FormDialog, Note } from "../../shared/ui";
import { Opens } from "../layout";
import { Losses } from "./losses";

type Force = Schemas["Force"];

/** The codes of `saved.error` with which no checkpoint leaves the machine. */
const CANNOT_CHECKPOINT = ["outbox_full", "checkpoint_too_large", "disk_full", "checkpoint_failed"];

interface Props {
  project: Project;
  done: () => void;
}

export function Close(props: Props): VNode {
  const send = useClose(props);
  const label = props.project.state === "blocked" ? "Retry close" : "Close";
  return (
    <Opens label={label}>
      {(close) => (
        <FormDialog
          title={`Close ${props.project.name}`}
          action={label}
          onSubmit={() => send()}
          onClose={close}
        >
          <p>
            Its agents, commands and terminals are stopped, and its work is pushed. The machine is destroyed
            only after the forge has confirmed that push.
          </p>
        </FormDialog>
      )}
    </Opens>
  );
}

export function ForceClose(props: Props): VNode {
  return <Opens label="Force close">{(close) => <ForceDialog {...props} close={close} />}</Opens>;
}

function ForceDialog({ close, ...props }: Props & { close: () => void }): VNode {
  const { project } = props;
  const { saved, machine, repository } = project;
  const send = useClose(props);
  const [force, setForce] = useState<Force>("keep_saved");
  const obstacle =
    machine && !machine.connected
      ? "The machine is out of touch"
      : machine && CANNOT_CHECKPOINT.includes(saved.error?.code ?? "") && "The machine cannot checkpoint";
  return (
    <FormDialog
      title={`Force ${project.name} to close`}
      action={force === "discard" ? "Discard and close" : "Keep saved work and close"}
      danger
      onSubmit={() => send(force)}
      onClose={close}
    >
      <p>
        Neither way waits for the forge.{" "}
        {saved.checkpoint !== saved.pushed
          ? "The last checkpoint is not pushed yet. Until it is, Berth's database will have the only copy."
          : saved.checkpoint && "The last checkpoint is already pushed."}
      </p>
      <fieldset class="stack options">
        <legend class="unseen">How to force it</legend>
        <Option value="keep_saved" title="Keep what can be saved" force={force} choose={setForce}>
          <p class="muted">The machine makes a last checkpoint, which goes to the project's branch.</p>
          {obstacle && (
            <Note tone="warn">{obstacle}, so the close would stay blocked until that is mended.</Note>
          )}
          <Losses project={project} edits={false} />
          {saved.error?.code === "content_refused" && (
            <p>Commits that the forge refuses are lost too. Their other files are kept.</p>
          )}
        </Option>
        <Option value="discard" title="Discard the machine at once" force={force} choose={setForce}>
          <p class="muted">
            What was checkpointed stays on <code>{repository?.autosave_branch ?? "the autosave branch"}</code>
            .
          </p>
          <Losses project={project} edits />
        </Option>
      </fieldset>
    </FormDialog>
  );
}

function Option(props: {
  value: Force;
  title: string;
  force: Force;
  choose: (force: Force) => void;
  children: ComponentChildren;
}): VNode {
  const id = useId();
  return (
    <div class="option">
      <label class="row">
        <input
          type="radio"
          name="force"
          aria-describedby={id}
          checked={props.force === props.value}
          onChange={() => props.choose(props.value)}
        />
        <strong>{props.title}</strong> <code class="muted">{props.value}</code>
      </label>
      <div id={id} class="stack">
        {props.children}
      </div>
    </div>
  );
}

function useClose({ project: { id }, done }: Props): (force?: Force) => Promise<void> {
  const { api } = useSession().berth;
  return (force) =>
    ok(api.POST("/v1/projects/{id}/close", { params: { path: { id } }, body: { force } })).then(done);
}
