// How long opens took and how many pushes there were, over a period of the operator's choice.

import type { VNode } from "preact";
import { plural } from "../../shared/format";
import { Section } from "../layout";
import type { Live, Overview } from "./live";
import { Plot } from "./plot";

type Bucket = Overview["history"][number];

const PERIODS = {
  15: "Last 15 minutes",
  60: "Last hour",
  360: "Last 6 hours",
  1440: "Last day",
  10080: "Last week",
};

export function History({ live, history }: { live: Live; history: Bucket[] }): VNode {
  const sum = (figure: (bucket: Bucket) => number): number =>
    history.reduce((all, bucket) => all + figure(bucket), 0);
  const [opens, pushes, failed] = [sum((b) => b.opens), sum((b) => b.pushes), sum((b) => b.failed_pushes)];
  const mean = sum((b) => b.opens * (b.open_seconds_mean ?? 0)) / opens;
  const slowest = Math.max(0, ...history.map((b) => b.open_seconds_max ?? 0));
  const period = (
    <select
      aria-label="Period"
      value={live.minutes}
      onChange={(event) => live.setMinutes(Number(event.currentTarget.value))}
    >
      {Object.entries(PERIODS).map(([minutes, title]) => (
        <option key={minutes} value={minutes}>
          {title}
        </option>
      ))}
    </select>
  );
  return (
    <Section title="Activity" actions={period}>
      <div class="plots" aria-busy={live.minutes !== live.shownMinutes}>
        <Plot
          title="Open time"
          summary={
            opens > 0
              ? `${plural(opens, "open")}, ${seconds(mean)} on average, ${seconds(slowest)} at most`
              : "No opens in this period"
          }
          minutes={live.shownMinutes}
          series={["Mean", "Slowest"]}
          upper="faint"
          leastStep={0.01}
          format={seconds}
          bars={history.map(({ at, open_seconds_mean: mean, open_seconds_max: most }) => ({
            at,
            values: [mean ?? 0, most ?? 0],
            top: most ?? 0,
          }))}
        />
        <Plot
          title="Pushes"
          summary={
            pushes + failed > 0
              ? `${pushes.toLocaleString()} pushed, ${failed.toLocaleString()} failed`
              : "No pushes in this period"
          }
          minutes={live.shownMinutes}
          series={["Pushed", "Failed"]}
          upper="hatched"
          leastStep={1}
          format={(count) => count.toLocaleString()}
          bars={history.map((b) => ({
            at: b.at,
            values: [b.pushes, b.failed_pushes],
            top: b.pushes + b.failed_pushes,
          }))}
        />
      </div>
    </Section>
  );
}

function seconds(figure: number): string {
  if (figure === 0) return "0";
  return figure < 1 ? `${Math.round(figure * 1000)} ms` : `${Number(figure.toPrecision(3))} s`;
}
