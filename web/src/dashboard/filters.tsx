// Filters, which live in the route so that a reload, Back and a copied address all keep them.

import type { VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { words } from "../shared/format";
import { navigate } from "../shared/hooks";

const TYPING_PAUSE_MS = 200;

/** An empty value takes its filter away. */
export function setFilters(changes: Record<string, string>): void {
  const [path = "", search] = location.hash.split(/\?(.*)/s);
  const all = { ...Object.fromEntries(new URLSearchParams(search)), ...changes };
  const query = new URLSearchParams(Object.entries(all).filter(([, value]) => value)).toString();
  navigate(query ? `${path}?${query}` : path, true);
}

export function filter(query: URLSearchParams, name: string): string | undefined {
  return query.get(name)?.trim() || undefined;
}

/** The filter's value, if it is one of `choices`. */
export function chosen<T extends string>(
  query: URLSearchParams,
  name: string,
  choices: readonly T[],
): T | undefined {
  return choices.find((choice) => choice === query.get(name));
}

export function Search({
  query,
  label,
  hint,
}: {
  query: URLSearchParams;
  label: string;
  hint: string;
}): VNode {
  const routed = query.get("search") ?? "";
  const [text, setText] = useState(routed);
  const sent = useRef(routed);
  // The route's echo of what was typed must not undo what has been typed since.
  useEffect(() => {
    if (routed !== sent.current) setText((sent.current = routed));
  }, [routed]);
  useEffect(() => {
    if (text === sent.current) return;
    const timer = setTimeout(() => setFilters({ search: (sent.current = text) }), TYPING_PAUSE_MS);
    return () => clearTimeout(timer);
  }, [text]);
  return (
    <input
      type="search"
      class="search"
      aria-label={label}
      placeholder={hint}
      maxLength={200}
      value={text}
      onInput={(event) => setText(event.currentTarget.value)}
    />
  );
}

/** `otherwise` names what is shown with no choice made. */
export function Choice(props: {
  query: URLSearchParams;
  name: string;
  otherwise: string;
  choices: readonly string[];
  titles?: Record<string, string>;
}): VNode {
  return (
    <select
      aria-label={words(props.name)}
      value={chosen(props.query, props.name, props.choices) ?? ""}
      onChange={(event) => setFilters({ [props.name]: event.currentTarget.value })}
    >
      <option value="">{props.otherwise}</option>
      {props.choices.map((choice) => (
        <option key={choice} value={choice}>
          {props.titles?.[choice] ?? words(choice)}
        </option>
      ))}
    </select>
  );
}
