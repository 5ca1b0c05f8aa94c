// Links to owners, projects and applications by name, where the API gives only an id.

import { type Berth, ok } from "@berth/client";
import type { VNode } from "preact";
import { useLoad } from "../shared/hooks";
import { useSession } from "../shared/session";

const FRESH_MS = 60_000;

const READERS = {
  owners: ({ api }: Berth, owner: string) =>
    ok(api.GET("/v1/owners/{owner}", { params: { path: { owner } } })),
  projects: ({ api }: Berth, id: string) => ok(api.GET("/v1/projects/{id}", { params: { path: { id } } })),
  applications: ({ api }: Berth, application: string) =>
    ok(api.GET("/v1/applications/{application}", { params: { path: { application } } })),
};

/** Fifty rows of one owner cost one request. */
const names = new Map<string, Promise<string>>();

export function forgetName(id: string): void {
  names.delete(id);
}

/** The id stands in for a name that cannot be had, as of something that is deleted. */
export function Named({ among, id }: { among: keyof typeof READERS; id: string }): VNode {
  const { berth } = useSession();
  const { data } = useLoad(
    () => {
      let name = names.get(id);
      if (!name) {
        name = READERS[among](berth, id).then(
          (thing) => thing.name,
          () => id,
        );
        names.set(id, name);
        setTimeout(forgetName, FRESH_MS, id);
      }
      return name;
    },
    [berth, among, id],
    FRESH_MS,
  );
  return <a href={`#/${among}/${encodeURIComponent(id)}`}>{data ?? id}</a>;
}
