// The blocked closes, and the oldest work that is not saved or not pushed.

import { ok, type Schemas } from "@berth/client";
import type { ComponentChildren, VNode } from "preact";
import { useState } from "preact/hooks";
import { duration, plural, words } from "../../shared/format";
import { useAction } from "../../shared/hooks";
import { useSession } from "../../shared/session";
import { Badge, Dialog, ErrorNote, Note, Prose, type Tone } from "../../shared/ui";
import { Section } from "../layout";
import { Named } from "../names";
import type { Overview } from "./live";
import { ageOf, type AtRisk, isLate, type Risk } from "./verdict";

export function Risks({ overview }: { overview: Overview }): VNode {
  const [freeing, setFreeing] = useState(false);
  const free = overview.blocked.count > 0 && (
    <button type="button" class="small" aria-haspopup="dialog" onClick={() => setFreeing(true)}>
      Free machines
    </button>
  );
  return (
    <div class="risks">
      <Oldest title="Blocked closes" risk={overview.blocked} overview={overview} actions={free}>
        No close is blocked.
      </Oldest>
      <Oldest title="Unsaved work" risk={overview.unsaved} overview={overview}>
        Every machine is saving its work.
      </Oldest>
      <Oldest
        title="Unpushed work"
        risk={overview.unpushed}
        overview={overview}
        toneOf={(item) => (isLate(item, overview) ? "warn" : "neutral")}
      >
        Every checkpoint is on the forge.
      </Oldest>
      {freeing && <FreeBlocked close={() => setFreeing(false)} />}
    </div>
  );
}

function Oldest(props: {
  title: string;
  risk: Risk;
  overview: Overview;
  toneOf?: (item: AtRisk) => Tone;
  actions?: ComponentChildren;
  /** What to say when there is none. */
  children: string;
}): VNode {
  const { count, items } = props.risk;
  const tones = items.map(props.toneOf ?? ((): Tone => "bad"));
  const worst = tones.find((tone) => tone !== "neutral");
  return (
    <Section
      title={props.title}
      count={<Badge tone={worst}>{count.toLocaleString()}</Badge>}
      actions={props.actions}
    >
      {count === 0 ? (
        <p class="muted">{props.children}</p>
      ) : (
        <ul class="rows top">
          {items.map((item, index) => (
            <li key={item.project_id}>
              <div class="grow">
                <a href={`#/projects/${item.project_id}`}>{item.name}</a>
                {item.reason && (
                  <small class="muted excerpt" title={item.reason.detail}>
                    <Prose text={item.reason.detail} />
                  </small>
                )}
              </div>
              <Badge tone={tones[index]}>
                {tones[index] === "warn" && "Late, "}
                {duration(ageOf(item, props.overview))}
              </Badge>
            </li>
          ))}
          {count > items.length && (
            <li class="muted">And {(count - items.length).toLocaleString()} more recent</li>
          )}
        </ul>
      )}
    </Section>
  );
}

function FreeBlocked({ close }: { close: () => void }): VNode {
  const { berth } = useSession();
  const [outcome, setOutcome] = useState<Schemas["Freeing"]>();
  const free = useAction(() => ok(berth.api.POST("/v1/machines/free-blocked")).then(setOutcome));
  return (
    <Dialog title="Free the machines of blocked closes" onClose={close}>
      <p>
        This loses nothing. A machine goes only when its last checkpoint is in Berth's database, from where it
        is pushed when the forge is back. One that holds anything unsaved is kept.
      </p>
      <div role="status">
        {outcome && (
          <Note tone={outcome.kept.length > 0 ? "warn" : "good"}>
            Freeing {plural(outcome.freeing.length, "machine")}, and keeping {outcome.kept.length}.
            {outcome.kept.map(({ project, reason }) => (
              <div key={project}>
                <Named among="projects" id={project} />
                {reason && `: ${words(reason.code)}`}
              </div>
            ))}
          </Note>
        )}
      </div>
      <ErrorNote error={free.error} />
      <div class="row end">
        {!outcome && (
          <button type="button" onClick={close}>
            Cancel
          </button>
        )}
        <button
          key="main"
          type="button"
          class="primary"
          aria-busy={free.busy}
          onClick={outcome ? close : () => free.run()}
        >
          {outcome ? "Done" : "Free machines"}
        </button>
      </div>
    </Dialog>
  );
}
