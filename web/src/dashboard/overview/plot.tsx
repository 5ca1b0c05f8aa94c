// A bar chart over time with two series, and the same figures as a table.

import type { VNode } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { dateAndTime } from "../../shared/format";

const HEIGHT = 132;
const MARGIN = { top: 8, right: 4, bottom: 22, left: 54 };
const LABEL_WIDTH = 72;
const TICK_MINUTES = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 2880, 5760];

interface Bar {
  /** When its share of the period begins. */
  at: string;
  /** The first series is drawn from 0 to its value, and the second from there to `top`. */
  values: [number, number];
  top: number;
}

interface Props {
  title: string;
  summary: string;
  minutes: number;
  bars: Bar[];
  series: [string, string];
  /** The second series differs from the first in more than its hue. */
  upper: "faint" | "hatched";
  leastStep: number;
  format: (value: number) => string;
}

export function Plot({ title, summary, minutes, bars, series, upper, leastStep, format }: Props): VNode {
  const [frame, hatch] = [useRef<HTMLElement>(null), useId()];
  // It is drawn at its real size, since scaling would shrink the labels on a phone.
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([entry]) => setWidth(entry?.contentRect.width ?? 0));
    if (frame.current) observer.observe(frame.current);
    return () => observer.disconnect();
  }, [frame]);

  const [across, floor] = [Math.max(1, width - MARGIN.left - MARGIN.right), HEIGHT - MARGIN.bottom];
  const filled = bars.filter(({ top }) => top > 0);
  const levels = levelsUpTo(Math.max(0, ...filled.map(({ top }) => top)) || 2, leastStep);
  const y = (value: number): number => floor - (value / (levels.at(-1) ?? 1)) * (floor - MARGIN.top);
  const start = Date.parse(bars[0]?.at ?? "");
  const span = bars[1] ? (Date.parse(bars[1].at) - start) * bars.length : minutes * 60_000;
  const x = (time: number): number => MARGIN.left + ((time - start) / span) * across;
  const thickness = Math.max(1, across / bars.length - 1);
  const fill = upper === "hatched" ? { fill: `url(#${hatch})` } : { class: "faint" };

  return (
    <figure class="plot" ref={frame}>
      <figcaption class="row">
        <strong>{title}</strong>
        <span class="muted grow">{summary}</span>
        {series.map((name, index) => (
          <small key={name} class="key muted">
            <svg width="10" height="10" aria-hidden="true">
              <rect width="10" height="10" {...(index === 0 ? { class: "solid" } : fill)} />
            </svg>
            {name}
          </small>
        ))}
      </figcaption>
      <svg width="100%" height={HEIGHT} role="img" aria-label={`${title}: ${summary}`}>
        <pattern id={hatch} width="3" height="3" patternUnits="userSpaceOnUse" patternTransform="rotate(45)">
          <rect class="stripe" width="3" height="2" />
        </pattern>
        {levels.map((level) => (
          <g key={level}>
            <line
              class={level === 0 ? "axis" : "rule"}
              x1={MARGIN.left}
              x2={MARGIN.left + across}
              y1={y(level)}
              y2={y(level)}
            />
            <text x={MARGIN.left - 8} y={y(level) + 4} text-anchor="end">
              {format(level)}
            </text>
          </g>
        ))}
        {ticksIn(start, span, across / LABEL_WIDTH).map(({ time, label }) => (
          <g key={time}>
            <line class="axis" x1={x(time)} x2={x(time)} y1={floor} y2={floor + 4} />
            <text
              x={x(time)}
              y={HEIGHT - 4}
              text-anchor={x(time) > width - LABEL_WIDTH / 3 ? "end" : "middle"}
            >
              {label}
            </text>
          </g>
        ))}
        {filled.map(({ at, values, top }) => (
          <g key={at} transform={`translate(${x(Date.parse(at))})`}>
            <title>{`${dateAndTime(at)}\n${series[0]}: ${format(values[0])}\n${series[1]}: ${format(values[1])}`}</title>
            <rect {...fill} width={thickness} y={y(top)} height={Math.max(0, y(values[0]) - y(top))} />
            <rect class="solid" width={thickness} y={y(values[0])} height={floor - y(values[0])} />
          </g>
        ))}
      </svg>
      {filled.length > 0 && (
        <details>
          <summary>{title} as a table</summary>
          <table>
            <thead>
              <tr>
                <th>From</th>
                <th>{series[0]}</th>
                <th>{series[1]}</th>
              </tr>
            </thead>
            <tbody>
              {filled.toReversed().map(({ at, values }) => (
                <tr key={at}>
                  <td>{dateAndTime(at)}</td>
                  <td>{format(values[0])}</td>
                  <td>{format(values[1])}</td>
                </tr>
              ))}
            </tbody>
          </table>
        </details>
      )}
    </figure>
  );
}

/** Round figures from 0 to `most` or just beyond, in at most four steps. */
function levelsUpTo(most: number, leastStep: number): number[] {
  const rough = Math.max(most / 4, leastStep);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10) * power;
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, index) => index * step);
}

/** Round times of the local clock, as many as there is `room` for. */
function ticksIn(start: number, span: number, room: number): { time: number; label: string }[] {
  const minutes = TICK_MINUTES.find((each) => span / (each * 60_000) <= room);
  if (!minutes) return [];
  const [step, offset] = [minutes * 60_000, new Date(start).getTimezoneOffset() * 60_000];
  const ticks = [];
  for (let time = Math.ceil((start - offset) / step) * step + offset; time <= start + span; time += step) {
    const date = new Date(time);
    const label =
      minutes >= 1440 || date.getHours() + date.getMinutes() === 0
        ? date.toLocaleDateString([], { month: "short", day: "numeric" })
        : date.toLocaleTimeString([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
    ticks.push({ time, label });
  }
  return ticks;
}
