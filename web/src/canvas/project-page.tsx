// One project: its bar, what its state calls for, and its board.

import { BerthError, ok, type Project } from "@berth/client";
import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import { useLoad, useTitle } from "../shared/hooks";
import { useProject } from "../shared/project";
import { useSession } from "../shared/session";
import { Brand, Empty, ErrorNote, Loaded } from "../shared/ui";
import { Bar } from "./bar";
import { Board } from "./board/board";
import { cardsFor } from "./cards";
import { Drafts } from "./drafts";
import { Lifecycle } from "./lifecycle";
import { useTimeline } from "./timeline/follow";
import { CurrentWorkspace, everything, useReloadOn, useVisitor, type Visitor } from "./workspace";

export function ProjectPage({ id }: { id: string }): VNode {
  const { me } = useSession();
  const visitor = useVisitor(id);
  // Polled as well, since no event tells of a new reason, of the next close or of the machine's runtimes.
  const load = useProject(id, 3000);
  const gone = load.error instanceof BerthError && load.error.status === 404;
  useTitle(load.data?.name ?? "Project");
  if (load.data && !gone) return <Open visitor={visitor} project={load.data} reload={load.reload} />;
  return (
    <main class="door">
      <div class="panel stack">
        <h1>
          <Brand>canvas</Brand>
        </h1>
        {gone ? (
          <Empty title="There is no such project">It was deleted, or it is someone else's.</Empty>
        ) : (
          <Loaded load={load}>{() => null}</Loaded>
        )}
        <Drafts />
        {!me.project && <a href="#/">All projects</a>}
      </div>
    </main>
  );
}

function Open({
  visitor,
  project,
  reload,
}: {
  visitor: Visitor;
  project: Project;
  reload: () => void;
}): VNode {
  const [{ berth, member }, { id, state }] = [visitor, project];
  const timeline = useTimeline(berth, id);
  const agents = useLoad(
    (signal) =>
      everything((query) =>
        ok(berth.api.GET("/v1/projects/{id}/agents", { params: { path: { id }, query }, signal })),
      ),
    [berth, id],
  );
  useReloadOn(timeline, /^(project|checkpoint|saving|machine)\./, reload);
  useReloadOn(timeline, /^(agent|request|project)\./, agents.reload);
  useKeepalive(visitor, project, reload);
  const [terminal, showTerminal] = useState<string>();
  const running = state === "running" || state === "blocked";
  const shared = { id, project, running, timeline, agents, terminal, showTerminal };
  return (
    <CurrentWorkspace.Provider value={{ ...visitor, ...shared, reloadProject: reload }}>
      <Bar />
      <main class="desk stack">
        <Lifecycle />
        <ErrorNote error={timeline.error} retry={timeline.restart} />
        <Board
          cards={cardsFor(visitor, project.cloud)}
          storageKey={`berth.layout.${id}.${member ? "member" : "viewer"}`}
        />
      </main>
    </CurrentWorkspace.Provider>
  );
}

/** A key, a click or a scroll puts off the idle timeout. A tab that is merely open does not. */
function useKeepalive({ berth, member }: Visitor, project: Project, then: () => void): void {
  const { id, state, idle_timeout_seconds: timeout } = project;
  useEffect(() => {
    if (!member || state !== "running" || timeout === 0) return;
    const abort = new AbortController();
    let due = 0;
    const active = (): void => {
      if (Date.now() < due) return;
      due = Date.now() + Math.min(60, timeout / 4) * 1000;
      berth.api.POST("/v1/projects/{id}/keepalive", { params: { path: { id } } }).then(then, () => (due = 0));
    };
    for (const type of ["pointerdown", "keydown", "wheel"])
      document.addEventListener(type, active, { capture: true, passive: true, signal: abort.signal });
    return () => abort.abort();
  }, [berth, member, id, state, timeout, then]);
}
