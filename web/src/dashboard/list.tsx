// Lists that the server pages. Only the page in view is loaded and kept current, however long the list is.

import type { Page } from "@berth/client";
import type { ComponentChildren, VNode } from "preact";
import { type Inputs, useCallback, useState } from "preact/hooks";
import { type Load, useLoad } from "../shared/hooks";
import { Empty, Loaded } from "../shared/ui";
import { REFRESH_MS } from "./layout";

export const PAGE_SIZE = 50;

export interface List<T> extends Load<Page<T>> {
  /** From 1. */
  number: number;
  previous: (() => void) | undefined;
  next: (() => void) | undefined;
}

/** With other `inputs` it is another list, which begins at its first page. */
export function useList<T>(
  loadPage: (cursor: string | undefined, signal: AbortSignal) => Promise<Page<T>>,
  inputs: Inputs,
  everyMs = REFRESH_MS,
): List<T> {
  // eslint-disable-next-line react-hooks/exhaustive-deps -- as in useLoad
  const load = useCallback(loadPage, inputs);
  const [trail, setTrail] = useState({ of: load, cursors: [] as string[] });
  const cursors = trail.of === load ? trail.cursors : [];
  const cursor = cursors.at(-1);
  const page = useLoad((signal) => load(cursor, signal), [load, cursor], everyMs);
  const following = page.data?.next_cursor;
  return {
    ...page,
    number: cursors.length + 1,
    previous: cursor ? () => setTrail({ of: load, cursors: cursors.slice(0, -1) }) : undefined,
    next: following ? () => setTrail({ of: load, cursors: [...cursors, following] }) : undefined,
  };
}

export function Listed<T>(props: {
  list: List<T>;
  /** What the items are, in the plural. */
  of: string;
  empty: VNode;
  children: (items: T[]) => ComponentChildren;
}): VNode {
  const { data, number, previous, next } = props.list;
  const empty = number === 1 ? props.empty : <Empty title="This page has become empty" />;
  // The buttons stay while a page loads, and are not `disabled`, so that they keep the focus.
  const [turned, setTurned] = useState(false);
  const turn = (go: (() => void) | undefined) => (): void => {
    setTurned(true);
    go?.();
  };
  return (
    <>
      <Loaded load={props.list}>{({ items }) => (items.length > 0 ? props.children(items) : empty)}</Loaded>
      {(previous ?? next ?? (turned && !data)) && (
        <nav class="row end pager" aria-label={`Pages of ${props.of}`}>
          <span class="muted grow" role="status">
            Page {number}
          </span>
          <button type="button" class="small" aria-disabled={!previous} onClick={turn(previous)}>
            Previous
          </button>
          <button type="button" class="small" aria-disabled={!next} onClick={turn(next)}>
            Next
          </button>
        </nav>
      )}
    </>
  );
}

/** Each column's title and cell. On a narrow screen a row becomes a card, under its first cell. */
export function Table<T extends { id: string }>(props: {
  items: T[];
  columns: Record<string, (item: T) => ComponentChildren>;
  actions?: (item: T) => ComponentChildren;
}): VNode {
  const columns = Object.entries(props.columns);
  return (
    <table class="list">
      <thead>
        <tr>
          {columns.map(([title]) => (
            <th key={title}>{title}</th>
          ))}
          {props.actions && (
            <th>
              <span class="unseen">Actions</span>
            </th>
          )}
        </tr>
      </thead>
      <tbody>
        {props.items.map((item) => (
          <tr key={item.id}>
            {columns.map(([title, cell]) => (
              <td key={title} data-title={title}>
                <div>{cell(item)}</div>
              </td>
            ))}
            {props.actions && (
              <td class="actions">
                <div class="row">{props.actions(item)}</div>
              </td>
            )}
          </tr>
        ))}
      </tbody>
    </table>
  );
}
