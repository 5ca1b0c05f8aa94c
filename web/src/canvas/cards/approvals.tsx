// What agents wait to be allowed, whichever of them is in front.

import { ok, type Schemas } from "@berth/client";
import type { VNode } from "preact";
import { useAction, useLoad } from "../../shared/hooks";
import { ErrorNote } from "../../shared/ui";
import { useReloadOn, useWorkspace } from "../workspace";

const WHO: Partial<Record<Schemas["Approver"], string>> = {
  admin: "Only an admin can answer.",
  owner: "Only the computer's owner can allow this.",
  owner_at_machine: "Its owner allows this at the computer, where berthd approvals lists it.",
};

export function Approvals(): VNode {
  const { berth, id, timeline } = useWorkspace();
  const pending = useLoad(
    (signal) => {
      const params = { path: { id }, query: { state: "pending" } } as const;
      return ok(berth.api.GET("/v1/projects/{id}/approvals", { params, signal }));
    },
    [berth, id],
  );
  useReloadOn(timeline, /^(approval|request)\./, pending.reload);
  return (
    <div class="approvals" aria-live="polite">
      {pending.data?.items.map((approval) => (
        <Question key={approval.id} approval={approval} onAnswered={pending.reload} />
      ))}
    </div>
  );
}

function Question({
  approval,
  onAnswered,
}: {
  approval: Schemas["Approval"];
  onAnswered: () => void;
}): VNode {
  const { berth, owner, id, admin, agents } = useWorkspace();
  const { about, needs = "admin" } = approval;
  const judge = (needs !== "admin" && owner) || berth;
  const mayAllow = needs === "admin" ? admin : needs === "owner" && !!owner;
  const decide = useAction((decision: Schemas["Decision"]) => {
    const params = { path: { id, approval: approval.id } };
    return ok(
      judge.api.POST("/v1/projects/{id}/approvals/{approval}", { params, body: { decision } }),
    ).finally(onAnswered);
  });
  const name = agents.data?.find((agent) => agent.id === approval.agent_id)?.name ?? "An agent";
  return (
    <div class="note warn turn" role="group" aria-label="Approval" tabIndex={0}>
      <p>
        {about === "request" ? (
          approval.title
        ) : (
          <>
            <strong>{name}</strong> asks{approval.command ? " to run" : `: ${approval.title}`}
            {about === "crossing" && (
              <strong> outside its confinement, with all of the owner's rights</strong>
            )}
          </>
        )}
      </p>
      {approval.command && <pre>{approval.command}</pre>}
      {approval.paths.length > 0 && !(about === "crossing" && approval.paths[0] === ".") && (
        <pre>
          {about === "crossing" && "In "}
          {approval.paths.join("\n")}
        </pre>
      )}
      {approval.truncated && <strong>Part of this is not shown, and allowing it allows that too.</strong>}
      <ErrorNote error={decide.error} />
      {!mayAllow && <small>{WHO[needs]}</small>}
      {admin && (
        <div class="row">
          {mayAllow && (
            <button class="small primary" onClick={() => decide.run("allow")}>
              Allow
            </button>
          )}
          <button class="small" onClick={() => decide.run("deny")}>
            Deny
          </button>
        </div>
      )}
    </div>
  );
}
