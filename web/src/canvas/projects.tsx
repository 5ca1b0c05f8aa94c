// An owner's projects, and the launch of a new one.

import { ok } from "@berth/client";
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { navigate, useAction, useLoad, usePages, useTitle } from "../shared/hooks";
import { SavedTimes } from "../shared/project";
import { useSession } from "../shared/session";
import { Brand, Empty, ErrorNote, Field, Loaded, State, submitting, textOf } from "../shared/ui";
import { Computers } from "./computers";
import { Drafts } from "./drafts";
import { randomId } from "./pieces";

export function Projects(): VNode {
  const { berth, signOut } = useSession();
  const [search, setSearch] = useState("");
  const projects = usePages(
    (cursor, signal) => {
      const query = { cursor, limit: 25, order: "newest", search: search.trim() || undefined } as const;
      return ok(berth.api.GET("/v1/projects", { params: { query }, signal }));
    },
    [berth, search],
    3000,
  );
  useTitle("Projects");
  return (
    <>
      <header class="bar">
        <span class="grow">
          <Brand>canvas</Brand>
        </span>
        <button class="quiet" onClick={signOut}>
          Sign out
        </button>
      </header>
      <main class="column stack">
        <h1>Projects</h1>
        <Drafts />
        <Launch />
        <section class="panel stack" aria-label="Your projects">
          <input
            type="search"
            aria-label="Search projects"
            placeholder="Search projects"
            maxLength={200}
            onInput={(event) => setSearch(event.currentTarget.value)}
          />
          <Loaded load={projects}>
            {(items) =>
              items.length ? (
                <ul class="rows">
                  {items.map((project) => (
                    <li key={project.id}>
                      <div class="grow lines">
                        <a class="clip" href={`#/projects/${project.id}`}>
                          {project.name}
                        </a>
                        <small class="muted">
                          <SavedTimes project={project} />
                        </small>
                      </div>
                      <State state={project.state} />
                    </li>
                  ))}
                </ul>
              ) : search ? (
                <Empty title="No project matches" />
              ) : (
                <Empty title="No projects yet">Name one above, and launch it.</Empty>
              )
            }
          </Loaded>
          {projects.more && <button onClick={projects.more}>Show more</button>}
        </section>
        <Computers />
      </main>
    </>
  );
}

function Launch(): VNode {
  const { berth } = useSession();
  const catalogue = useLoad((signal) => ok(berth.api.GET("/v1/catalogue", { signal })), [berth]).data;
  // The same for each try, so that a launch whose answer was lost is not made twice.
  const [suffix] = useState(() => randomId(3));
  const [cloud, setCloud] = useState(true);
  const launch = useAction(async (form: FormData) => {
    const name = textOf(form, "name");
    // The repository is named after it.
    const slug =
      name
        .toLowerCase()
        .match(/[a-z0-9]+/g)
        ?.join("-")
        .slice(0, 40) ?? "project";
    const body = {
      name,
      cloud,
      canvas_id: `${slug}-${suffix}`,
      image: textOf(form, "image") || undefined,
      size: textOf(form, "size") || undefined,
    };
    navigate(`#/projects/${(await ok(berth.api.POST("/v1/projects", { body }))).id}`);
  });
  return (
    <form class="panel stack" onSubmit={submitting(launch.run)}>
      <div class="row launch">
        <Field label="Name a new project">
          <input name="name" required pattern=".*\S.*" maxLength={500} autocomplete="off" />
        </Field>
        <Choice label="Image" name="image" offers={cloud ? catalogue?.images : []} />
        <Choice label="Size" name="size" offers={cloud ? catalogue?.sizes : []} />
        <button class="primary" aria-busy={launch.busy}>
          Launch
        </button>
      </div>
      <ErrorNote error={launch.error} />
      <label class="row">
        <input type="checkbox" onChange={(event) => setCloud(!event.currentTarget.checked)} /> Only on my own
        computers
      </label>
      <small class="muted">
        {cloud
          ? "It gets a machine of its own, and a private repository that keeps its work."
          : "It gets no machine and no repository. Its agents work on the computers that you pair."}
      </small>
    </form>
  );
}

function Choice({ label, name, offers = [] }: { label: string; name: string; offers?: { name: string }[] }) {
  if (offers.length < 2) return null;
  return (
    <Field label={label}>
      <select name={name}>
        <option value="">default</option>
        {offers.map((offer) => offer.name !== "default" && <option key={offer.name}>{offer.name}</option>)}
      </select>
    </Field>
  );
}
