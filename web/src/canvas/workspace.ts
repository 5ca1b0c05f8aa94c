// What every card of a board shares: the project, who is looking at it, and its one timeline.

import { Berth, ok, type Page, type Project, type Schemas } from "@berth/client";
import { createContext } from "preact";
import { useContext, useEffect, useMemo } from "preact/hooks";
import { collect, type Load } from "../shared/hooks";
import { useSession } from "../shared/session";
import type { Timeline } from "./timeline/follow";

export interface Visitor {
  /** Has a project token, so that the API and the arbiter know the same person. */
  berth: Berth;
  /** Has the owner's own token, which is what a paired machine takes for the owner. Absent for a guest. */
  owner: Berth | undefined;
  /** As a reservation's holder. */
  subject: string;
  member: boolean;
  admin: boolean;
}

export interface Workspace extends Visitor {
  id: string;
  project: Project;
  reloadProject: () => void;
  /** Whether its machine takes commands. */
  running: boolean;
  timeline: Timeline;
  agents: Load<Schemas["Agent"][]>;
  /** The terminal in front. */
  terminal: string | undefined;
  showTerminal: (id: string) => void;
}

export const CurrentWorkspace = createContext<Workspace | undefined>(undefined);

export function useWorkspace(): Workspace {
  const workspace = useContext(CurrentWorkspace);
  if (!workspace) throw new Error("This part of the page needs a project.");
  return workspace;
}

/** A guest has a project token already. For the owner, one is minted whenever the last has ended. */
export function useVisitor(id: string): Visitor {
  const { berth, me, apiUrl } = useSession();
  return useMemo(() => {
    if (me.project)
      return {
        berth,
        owner: undefined,
        subject: me.actor.id,
        member: me.role !== "viewer",
        admin: me.role === "admin",
      };
    const name = me.owner === "default" ? "Owner" : me.actor.name;
    const body = { subject: `owner:${me.owner}`, name, role: "admin" } as const;
    const token = async (): Promise<string> =>
      (await ok(berth.api.POST("/v1/projects/{id}/tokens", { params: { path: { id } }, body }))).token ?? "";
    return {
      berth: new Berth({ url: apiUrl, token }),
      owner: berth,
      subject: body.subject,
      member: true,
      admin: true,
    };
  }, [berth, me, apiUrl, id]);
}

/** Loads again after each event whose type matches. */
export function useReloadOn({ events }: Timeline, types: RegExp, reload: () => void): void {
  const latest = events.findLast(({ type }) => types.test(type))?.id;
  useEffect(() => void (latest && reload()), [latest, reload]);
}

/** The whole of a list that the server keeps short, or else its first 10,000. */
export async function everything<T>(
  page: (query: { cursor?: string; limit: number }) => Promise<Page<T>>,
): Promise<T[]> {
  return (await collect((cursor) => page({ cursor, limit: 500 }), 20)).items;
}
