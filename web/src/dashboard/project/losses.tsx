// What goes with a project's machine, worked out from the project as it is now.

import type { Project, Schemas } from "@berth/client";
import type { VNode } from "preact";
import { plural, shortCommit } from "../../shared/format";
import { blocks } from "../../shared/project";
import { Ago } from "../../shared/ui";

const NAMED = 5;

/** With `edits`, the machine goes without a last checkpoint. */
export function Losses({ project: { saved, machine }, edits }: { project: Project; edits: boolean }): VNode {
  if (!machine) return <p>Loses nothing, since the project has no machine.</p>;
  const missed = saved.left_out.filter(blocks);
  const routine = saved.left_out.filter((item) => !blocks(item) && item.reason !== "masked");
  if (!edits && missed.length + routine.length === 0) {
    return <p>Loses nothing that is known: no file is left out at present.</p>;
  }
  return (
    <div>
      Loses:
      <ul class="losses">
        {edits && (
          <li>
            {saved.checkpoint && saved.checkpoint_at ? (
              <>
                <strong>Every edit since the last checkpoint</strong>,{" "}
                <code>{shortCommit(saved.checkpoint)}</code> of <Ago time={saved.checkpoint_at} />.
              </>
            ) : (
              <>
                <strong>Every edit</strong>, since there is no checkpoint yet.
              </>
            )}
            {!machine.connected && " The machine is out of touch, so there may be many."}
          </li>
        )}
        {missed.length > 0 && (
          <li>
            <strong>{plural(missed.length, "path")} that cannot be saved</strong>, apart from any version that
            was saved earlier: <Paths items={missed} />
          </li>
        )}
        {routine.length > 0 && (
          <li>
            {plural(routine.length, "path")} that no close pushes, unless the project keeps{" "}
            {routine.length === 1 ? "it" : "them"} with <code>keep</code>: <Paths items={routine} />
          </li>
        )}
        {saved.left_out_truncated && (
          <li>More paths that are left out, beyond those that the machine lists.</li>
        )}
      </ul>
    </div>
  );
}

function Paths({ items }: { items: Schemas["LeftOut"][] }): VNode {
  return (
    <>
      {items.slice(0, NAMED).map(({ path }, index) => (
        <span key={path}>
          {index > 0 && ", "}
          <code>{path}</code>
        </span>
      ))}
      {items.length > NAMED && ` and ${items.length - NAMED} more`}
    </>
  );
}
