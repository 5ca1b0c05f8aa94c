// What is always in view: the project, whether its work is safe, and where that goes.

import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { plural } from "../shared/format";
import { useNow } from "../shared/hooks";
import { blocks, FaultNote, LeftOutList, RepositoryLink, SavedTimes } from "../shared/project";
import { useSession } from "../shared/session";
import { Ago, Badge, Dialog, Note, State } from "../shared/ui";
import { CloseDialog } from "./lifecycle";
import { clock, Done } from "./pieces";
import { ShareDialog } from "./share";
import { useWorkspace } from "./workspace";

const WARN_OF_CLOSE_MS = 5 * 60_000;

export function Bar(): VNode {
  const [{ me, signOut }, { project, admin }] = [useSession(), useWorkspace()];
  const [dialog, setDialog] = useState<"share" | "close" | "left out">();
  const { saved, state } = project;
  const dismiss = (): void => setDialog(undefined);
  const missed = saved.left_out.filter(blocks).length;
  const icon = <img src="/icon.svg" alt={me.project ? "Berth" : "All projects"} width="22" height="22" />;
  return (
    <header class="bar">
      <div class="bar-title">
        {me.project ? (
          icon
        ) : (
          <a href="#/" title="All projects">
            {icon}
          </a>
        )}
        <h1 class="clip" title={project.name}>
          {project.name}
        </h1>
        <span role="status">
          <State state={state} />
        </span>
      </div>
      <div class="bar-saved row">
        <span class="muted">
          <SavedTimes project={project} />
        </span>
        {saved.left_out.length > 0 && (
          <button class="small quiet" onClick={() => setDialog("left out")}>
            {missed ? (
              <Badge tone="bad">{plural(missed, "path")} not saved</Badge>
            ) : (
              `${saved.left_out.length} left out`
            )}
          </button>
        )}
        <RepositoryLink project={project} />
      </div>
      <div class="bar-actions row">
        {me.project && (
          <span class="muted clip">
            {me.actor.name}, {me.role}
          </span>
        )}
        {admin && (
          <button class="small" onClick={() => setDialog("share")}>
            Share
          </button>
        )}
        {admin && (state === "running" || state === "starting" || state === "failed") && (
          <button class="small" onClick={() => setDialog("close")}>
            Close project
          </button>
        )}
        <button class="small quiet" onClick={signOut}>
          Sign out
        </button>
      </div>
      <div class="bar-notes" role="status">
        {state !== "starting" && project.machine?.connected === false && !project.receipt && (
          <Note tone="bad">
            The machine is out of touch, so nothing new is saved. It is kept, and saves its work when it is
            back.
          </Note>
        )}
        <LostMachine />
        {saved.error && <FaultNote fault={saved.error} tone="bad" />}
        {state === "running" && project.reason && <FaultNote fault={project.reason} />}
        {state === "running" && project.closes_at && <ClosesSoon time={project.closes_at} />}
      </div>
      {dialog === "share" && <ShareDialog onClose={dismiss} />}
      {dialog === "close" && <CloseDialog onClose={dismiss} />}
      {dialog === "left out" && (
        <Dialog title="Left out of checkpoints" onClose={dismiss}>
          <LeftOutList items={saved.left_out} truncated={saved.left_out_truncated} />
          <Done onClick={dismiss} />
        </Dialog>
      )}
    </header>
  );
}

function LostMachine(): VNode | null {
  const [dismissed, dismiss] = useState<number>();
  const { events } = useWorkspace().timeline;
  const last = events.findLast(({ type }) => type === "machine.lost" || type === "project.closed");
  if (last?.type !== "machine.lost" || last.id === dismissed) return null;
  return (
    <div class="note warn row">
      <span class="grow">
        The machine was lost at {clock(last.at)}, with any edits after its last checkpoint and all that was
        left out.
      </span>
      <button class="small" onClick={() => dismiss(last.id)}>
        Dismiss
      </button>
    </div>
  );
}

function ClosesSoon({ time }: { time: string }): VNode | null {
  if (Date.parse(time) - useNow() > WARN_OF_CLOSE_MS) return null;
  return (
    <Note tone="warn">
      The project closes{" "}
      <span aria-live="off">
        <Ago time={time} ahead />
      </span>
      , and pushes its work first. Activity puts off an idle timeout, but not the maximum lifetime.
    </Note>
  );
}
