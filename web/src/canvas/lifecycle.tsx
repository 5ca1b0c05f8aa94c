// A project that is not simply running: its progress, why its close is blocked, or its receipt.

import { ok, type Project, type Schemas } from "@berth/client";
import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import { useAction } from "../shared/hooks";
import { FaultNote, LeftOutList, Receipt } from "../shared/project";
import { Ago, ErrorNote, Field, FormDialog, Note, textOf } from "../shared/ui";
import { drafts } from "./drafts";
import { useWorkspace } from "./workspace";

const TITLES: Partial<Record<Project["state"], string>> = {
  starting: "Launching",
  closing: "Closing",
  blocked: "The close is blocked",
  closed: "Closed",
  failed: "The machine did not start",
};

export function Lifecycle(): VNode | null {
  const { berth, id, project, member, admin, reloadProject } = useWorkspace();
  const { state, reason, receipt, machine, repository, closes_at } = project;
  const [forcing, setForcing] = useState(false);
  const open = useAction(() =>
    ok(berth.api.POST("/v1/projects/{id}/open", { params: { path: { id } } })).then(reloadProject),
  );
  const title = TITLES[state];
  useEffect(() => void (title && scrollTo(0, 0)), [title]);
  if (!title) return null;
  const cancellable = (state === "closing" || state === "blocked") && !receipt;
  const reopen = cancellable
    ? "Keep it open"
    : state === "closed"
      ? "Reopen"
      : state === "failed" && "Try again";
  return (
    <section class="panel stack lifecycle" aria-label={title}>
      <h2>{title}</h2>
      {state === "starting" && project.cloud && (
        <Steps
          steps={{
            "Create the repository": !!repository,
            "Start a machine": !!machine?.connected,
            "Prepare the workspace": false,
          }}
        />
      )}
      {state === "closing" && project.cloud && (
        <Steps steps={{ "Stop all programs, then save and push": !!receipt, "Destroy the machine": false }} />
      )}
      {reason && (
        <FaultNote fault={reason} tone={state === "blocked" || state === "failed" ? "bad" : "neutral"} />
      )}
      {state === "blocked" && (
        <p>
          The machine is kept and still works. The close goes on by itself once the cause has cleared
          {closes_at && (
            <>
              , and is forced <Ago time={closes_at} ahead />
            </>
          )}
          .
        </p>
      )}
      {state === "closed" && <Receipt project={project} />}
      <ErrorNote error={open.error} />
      {member && reopen && (
        <div class="row">
          <button class={cancellable ? "" : "primary"} aria-busy={open.busy} onClick={() => open.run()}>
            {reopen}
          </button>
          {admin && state === "blocked" && <button onClick={() => setForcing(true)}>Force the close</button>}
        </div>
      )}
      {forcing && <CloseDialog force onClose={() => setForcing(false)} />}
    </section>
  );
}

function Steps({ steps }: { steps: Record<string, boolean> }): VNode {
  return (
    <ul class="steps">
      {Object.entries(steps).map(([step, done]) => (
        <li key={step}>
          <span class={done ? "tick" : "spinner"} role="img" aria-label={done ? "Done" : "To do"} /> {step}
        </li>
      ))}
    </ul>
  );
}

export function CloseDialog({ force, onClose }: { force?: boolean; onClose: () => void }): VNode {
  const { berth, id, project, reloadProject } = useWorkspace();
  const close = async (form: FormData): Promise<void> => {
    const body = force ? { force: textOf(form, "force") as Schemas["Force"] } : {};
    await ok(berth.api.POST("/v1/projects/{id}/close", { params: { path: { id } }, body }));
    reloadProject();
  };
  const lost = project.saved.left_out.filter(({ reason }) => reason !== "dependency" && reason !== "masked");
  const unsaved = drafts.get(id)?.path;
  return (
    <FormDialog
      title={force ? "Force the close?" : "Close the project?"}
      action={force ? "Force the close" : "Close"}
      danger={force}
      onSubmit={close}
      onClose={onClose}
    >
      <p>
        {force
          ? "The machine is destroyed without waiting for the forge. Berth keeps what is checkpointed, and pushes it when it can."
          : !project.cloud
            ? "Its agents stop. Their files stay on the computers that have them. You can reopen it later."
            : "Agents, terminals and servers stop for everyone. The work is pushed, and only then is the machine destroyed. You can reopen it later."}
      </p>
      {force && (
        <Field label="What to give up">
          <select name="force">
            <option value="keep_saved">Only what checkpoints leave out</option>
            <option value="discard">Also all edits since the last checkpoint</option>
          </select>
        </Field>
      )}
      {unsaved && (
        <Note tone="warn">
          Your edits to <code>{unsaved}</code> are not saved yet.
        </Note>
      )}
      {lost.length > 0 && (
        <div>
          <strong>
            Not in the repository, and so gone with the machine unless the project has it in <code>keep</code>
          </strong>
          <LeftOutList items={lost} />
        </div>
      )}
    </FormDialog>
  );
}
