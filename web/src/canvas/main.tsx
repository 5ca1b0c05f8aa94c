// The reference canvas: an owner's projects, and the board of one.

import "../shared/base.css";
import "./canvas.css";
import { BerthError } from "@berth/client";
import { render, type VNode } from "preact";
import { useRoute } from "../shared/hooks";
import { SignedIn, useSession } from "../shared/session";
import { Drafts } from "./drafts";
import { ProjectPage } from "./project-page";
import { Projects } from "./projects";

async function apiUrl(): Promise<string> {
  const config = await fetch("/config.json").then(
    (response) => response.json().catch(() => ({})) as Promise<{ api_url?: string | null }>,
    () => {
      throw new BerthError({ status: 0, code: "unreachable", detail: "The arbiter does not answer." });
    },
  );
  if (!config.api_url) throw new Error("The arbiter has not been told the address of Berth's API.");
  return config.api_url;
}

function Canvas(): VNode {
  const [{ me }, { parts }] = [useSession(), useRoute()];
  const id = me.project ?? (parts[0] === "projects" ? parts[1] : undefined);
  return id ? <ProjectPage key={id} id={id} /> : <Projects />;
}

render(
  <SignedIn app="canvas" apiUrl={apiUrl} Outside={Drafts}>
    <Canvas />
  </SignedIn>,
  document.getElementById("app") ?? document.body,
);
