// The first screen: whether work is at risk, then what the installation is doing.

import type { VNode } from "preact";
import { bytes, plural, words } from "../../shared/format";
import { useTitle } from "../../shared/hooks";
import { FaultNote } from "../../shared/project";
import { Ago, Badge, ErrorNote, Facts, Loading, Note } from "../../shared/ui";
import { Meter, None, Section } from "../layout";
import { PROJECT_STATES } from "../projects";
import { History } from "./history";
import type { Live, Overview } from "./live";
import { Opening } from "./opening";
import { Risks } from "./risks";
import { verdictOn } from "./verdict";

const MARKS = { good: "✓", warn: "!", bad: "!", neutral: "?" };
const FORGES: Record<string, string> = { github: "GitHub", gitea: "Gitea", local: "Local repositories" };

export function OverviewPage({ live }: { live: Live }): VNode {
  useTitle("Overview");
  const { overview, stream } = live;
  const cutOff = stream.state === "reconnecting" || stream.state === "failed";
  // The page's notice tells of a lost connection, but not of what the server refused.
  const error = stream.state === "failed" || !overview ? stream.error : undefined;
  return (
    <>
      <h1 class="unseen">Overview</h1>
      <ErrorNote error={error} retry={live.retry} />
      {!overview && !error && <Loading />}
      {overview && (
        <>
          <Answer overview={overview} cutOff={cutOff} />
          {overview.arbiter_reachable === false && (
            <Note tone="warn">
              The arbiter does not answer, so files cannot be reserved. Checkpoints and pushes go on.
            </Note>
          )}
          <Risks overview={overview} />
          <div class="tiles">
            <Forge overview={overview} />
            <Opening />
            <Machines machines={overview.machines} />
            <Pool pool={overview.pool} replicas={overview.replicas} />
          </div>
          <History live={live} history={overview.history} />
        </>
      )}
    </>
  );
}

function Answer({ overview, cutOff }: { overview: Overview; cutOff: boolean }): VNode {
  const verdict = verdictOn(overview);
  const tone = cutOff ? "neutral" : verdict.tone;
  return (
    <section class={`verdict ${tone}`} aria-label="Is anyone's work at risk?">
      <span class="mark" aria-hidden="true">
        {MARKS[tone]}
      </span>
      <div class="answer">
        <h2 aria-live="polite">{cutOff ? "It is not known whether work is at risk" : verdict.answer}</h2>
        {cutOff ? (
          <p>
            The server last reported <Ago time={overview.at} />: {verdict.answer.toLowerCase()}.
          </p>
        ) : (
          <p>{verdict.detail}</p>
        )}
      </div>
      <Counts of="projects" counts={PROJECT_STATES.map((state) => [state, overview.projects[state]])} />
    </section>
  );
}

/** Each figure leads to the list that it counts. */
function Counts({ of, counts }: { of: string; counts: [state: string, count: number][] }): VNode {
  return (
    <ul class="counts" aria-label={`${words(of)} by state`}>
      {counts.map(([state, count]) => (
        <li key={state}>
          <a href={`#/${of}?state=${state}`}>
            <strong>{count.toLocaleString()}</strong> {words(state)}
          </a>
        </li>
      ))}
    </ul>
  );
}

function Forge({ overview: { forge, outbox_bytes } }: { overview: Overview }): VNode {
  const { rate, error, failing_projects: failing } = forge;
  const health = error ? (
    <Badge tone="bad">Failing</Badge>
  ) : failing > 0 ? (
    <Badge tone="warn">Some pushes fail</Badge>
  ) : (
    <Badge tone="good">No errors</Badge>
  );
  return (
    <Section title="Forge" actions={health}>
      {error && <FaultNote fault={error} tone="bad" />}
      <Facts
        facts={{
          Kind: FORGES[forge.kind] ?? words(forge.kind),
          Failing: failing > 0 && plural(failing, "project"),
          Outbox: bytes(outbox_bytes),
          "Rate budget": rate ? (
            `${rate.remaining.toLocaleString()} of ${rate.limit.toLocaleString()} left`
          ) : (
            <None>None reported</None>
          ),
          Resets: rate && <Ago time={rate.resets_at} ahead />,
        }}
      />
      {rate && (
        <Meter
          label="Rate budget left"
          value={rate.remaining}
          of={rate.limit}
          tone={rate.remaining < rate.limit / 10 ? "bad" : "busy"}
        />
      )}
    </Section>
  );
}

function Machines({ machines: { claimed, blank, retired, connected } }: Pick<Overview, "machines">): VNode {
  return (
    <Section title="Machines">
      <Counts of="machines" counts={Object.entries({ claimed, blank, retired })} />
      <p class="muted">
        {connected.toLocaleString()} of {(claimed + blank).toLocaleString()} in service are connected
      </p>
    </Section>
  );
}

function Pool({ pool: { ready, target }, replicas }: Pick<Overview, "pool" | "replicas">): VNode {
  return (
    <Section title="Warm pool">
      {target > 0 ? (
        <>
          <p>
            <strong class="figure">{ready}</strong> of {target} ready
          </p>
          <Meter label="Ready" value={ready} of={target} tone="busy" />
        </>
      ) : (
        <p>There is no pool, so every project starts cold.</p>
      )}
      <p class="muted">{plural(replicas, "replica")} serving</p>
    </Section>
  );
}
