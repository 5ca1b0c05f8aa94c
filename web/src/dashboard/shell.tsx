// The bar at the top, and the page that the route names.

import type { VNode } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { type Route, useRoute } from "../shared/hooks";
import { useSession } from "../shared/session";
import { Brand, Empty } from "../shared/ui";
import { ApplicationPage, ApplicationsPage } from "./applications";
import { AuditPage } from "./audit";
import { Page } from "./layout";
import { MachinesPage } from "./machines";
import { type Live, useOverview } from "./overview/live";
import { OverviewPage } from "./overview/page";
import { verdictOn } from "./overview/verdict";
import { OwnersPage } from "./owners/list";
import { OwnerPage } from "./owners/page";
import { ProjectPage } from "./project/page";
import { ProjectsPage } from "./projects";

const SECTIONS = {
  "": "Overview",
  projects: "Projects",
  machines: "Machines",
  owners: "Owners",
  applications: "Applications",
  audit: "Audit log",
};

export function Shell(): VNode {
  const [{ signOut }, route, live] = [useSession(), useRoute(), useOverview()];
  const [main, path] = [useRef<HTMLElement>(null), route.parts.join("/")];
  const shown = useRef(path);
  // As after a page load, the next Tab and a screen reader begin at the top of the new page.
  useEffect(() => {
    if (shown.current === path) return;
    shown.current = path;
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [main, path]);
  const verdict = live.overview && verdictOn(live.overview);
  return (
    <>
      <header class="bar">
        <Brand />
        <nav aria-label="Sections">
          {Object.entries(SECTIONS).map(([section, title]) => (
            <a
              key={section}
              href={`#/${section}`}
              aria-current={section === (route.parts[0] ?? "") ? "page" : undefined}
            >
              {title}
            </a>
          ))}
        </nav>
        <div class="row">
          {verdict && verdict.tone !== "good" && path !== "" && (
            <a class={`badge ${verdict.tone}`} href="#/">
              {verdict.tone === "bad" ? "Work is at risk" : "Pushes are late"}
            </a>
          )}
          <button type="button" class="quiet small" onClick={signOut}>
            Sign out
          </button>
        </div>
      </header>
      <main ref={main} class="page" tabIndex={-1}>
        <Routed key={path} route={route} live={live} />
      </main>
    </>
  );
}

function Routed({ route: { parts, query }, live }: { route: Route; live: Live }): VNode {
  const [section = "", id] = parts;
  if (section === "") return <OverviewPage live={live} />;
  if (section === "projects") return id ? <ProjectPage id={id} /> : <ProjectsPage query={query} />;
  if (section === "machines") return <MachinesPage query={query} />;
  if (section === "owners") return id ? <OwnerPage id={id} /> : <OwnersPage query={query} />;
  if (section === "applications") return id ? <ApplicationPage id={id} /> : <ApplicationsPage />;
  if (section === "audit") return <AuditPage query={query} />;
  return (
    <Page title="No such page">
      <div class="panel">
        <Empty title="The dashboard has nothing at this address">
          <a href="#/">Go to the overview</a>
        </Empty>
      </div>
    </Page>
  );
}
