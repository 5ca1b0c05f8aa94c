// The board: cards that are moved and resized by pointer or by arrow keys.

import type { ComponentType, VNode } from "preact";
import { useRef, useState } from "preact/hooks";
import { Icon, IconButton } from "../pieces";
import { type Box, COLUMNS, type Layout, place, recall, remember, resize, step } from "./layout";

export interface Card {
  title: string;
  Body: ComponentType;
  /** Where it is until someone moves it. */
  first: Box;
}

/** A row and its gap, and the gap, as in canvas.css. */
const [ROW_PX, GAP_PX] = [40, 8];
const ARROWS: Record<string, [number, number]> = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};

type Change = (layout: Layout, id: string, box: Box, across: number, down: number) => Layout;

const move: Change = (layout, id, box, across, down) =>
  place(layout, id, { ...box, x: box.x + across, y: box.y + down });

export function Board({ cards, storageKey }: { cards: Card[]; storageKey: string }): VNode {
  const first = Object.fromEntries(cards.map((card) => [card.title, card.first]));
  const [layout, setLayout] = useState(() => recall(storageKey, first));
  const [held, setHeld] = useState<string>();
  const [expanded, setExpanded] = useState<string>();
  const [said, say] = useState("");
  const grid = useRef<HTMLDivElement>(null);

  const keep = (id: string, next: Layout): void => {
    const box = next[id];
    setLayout(next);
    remember(storageKey, next);
    if (box) say(`${id}: column ${box.x + 1}, row ${box.y + 1}, ${box.w} wide and ${box.h} high.`);
  };

  const press =
    (id: string, box: Box, change: Change) => (event: KeyboardEvent & { currentTarget: HTMLElement }) => {
      const [arrow, handle] = [ARROWS[event.key], event.currentTarget];
      if (!arrow) return;
      event.preventDefault();
      keep(id, change(layout, id, box, ...arrow));
      requestAnimationFrame(() => handle.scrollIntoView({ block: "nearest" }));
    };

  const drag =
    (id: string, box: Box, change: Change) => (start: PointerEvent & { currentTarget: HTMLElement }) => {
      if (start.button !== 0 || !grid.current) return;
      const [handle, abort] = [start.currentTarget, new AbortController()];
      const column = (grid.current.clientWidth + GAP_PX) / COLUMNS;
      let next = layout;
      const follow = ({ pageX, pageY }: PointerEvent): void => {
        const [across, down] = [(pageX - start.pageX) / column, (pageY - start.pageY) / ROW_PX];
        setLayout((next = change(layout, id, box, Math.round(across), Math.round(down))));
      };
      const drop = (): void => {
        abort.abort();
        setHeld(undefined);
        if (next !== layout) keep(id, next);
      };
      handle.setPointerCapture(start.pointerId);
      handle.addEventListener("pointermove", follow, abort);
      handle.addEventListener("lostpointercapture", drop, abort);
      setHeld(id);
    };

  const reset = (): void => {
    remember(storageKey, null);
    setLayout(recall(storageKey, first));
  };

  // The cards keep their order in the document, since moving an element reloads its frame and drops the focus.
  return (
    <>
      <div class={`board ${held ? "dragging" : ""} ${expanded ? "single" : ""}`} ref={grid}>
        {cards.map(({ title, Body, first }) => {
          const box = layout[title] ?? first;
          const handle = (verb: string, byKey: Change, byPointer: Change) => ({
            "aria-label": `${verb} ${title}`,
            "aria-describedby": "board-help",
            onKeyDown: press(title, box, byKey),
            onPointerDown: drag(title, box, byPointer),
          });
          return (
            <section
              key={title}
              class={`card ${held === title ? "held" : ""}`}
              aria-label={title}
              hidden={!!expanded && expanded !== title}
              style={{ "--area": `${box.y + 1} / ${box.x + 1} / span ${box.h} / span ${box.w}` }}
            >
              <div class="card-head">
                <button class="quiet handle mover" {...handle("Move", step, move)}>
                  <Icon name="grip" />
                </button>
                <h2>{title}</h2>
                <IconButton
                  icon={expanded ? "shrink" : "expand"}
                  label={expanded ? "Back to the board" : `Expand ${title}`}
                  onClick={() => setExpanded(expanded ? undefined : title)}
                />
              </div>
              <div class="card-body">
                <Body />
              </div>
              <button class="quiet handle sizer" {...handle("Resize", resize, resize)}>
                <Icon name="corner" />
              </button>
            </section>
          );
        })}
      </div>
      <div class="row board-foot" hidden={!!expanded}>
        <small class="muted" id="board-help">
          Drag a card by its title or its corner, or use the arrow keys there.
        </small>
        <button class="small quiet" onClick={reset}>
          Reset the layout
        </button>
        <span class="unseen" role="status">
          {said}
        </span>
      </div>
    </>
  );
}
