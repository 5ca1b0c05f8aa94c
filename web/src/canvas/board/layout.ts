// Where the cards are: boxes on a grid, which never overlap and rise as far as they can.

export const COLUMNS = 12;
const LEAST = { w: 3, h: 4 };
const MOST_ROWS = 40;

export interface Box {
  x: number;
  y: number;
  w: number;
  h: number;
}

export type Layout = Record<string, Box>;

const clamp = (value: number, least: number, most: number) =>
  Math.min(Math.max(Math.round(value), least), most);

function fit(box: Box): Box {
  const w = clamp(box.w, LEAST.w, COLUMNS);
  return { x: clamp(box.x, 0, COLUMNS - w), y: box.y, w, h: clamp(box.h, LEAST.h, MOST_ROWS) };
}

/** Puts each card, in the order of `rank`, right below those before it that share a column with it. */
function stack(layout: Layout, rank: (box: Box, id: string) => number): Layout {
  const depths = new Array<number>(COLUMNS).fill(0);
  const cards = Object.entries(layout).sort(([a, boxA], [b, boxB]) => rank(boxA, a) - rank(boxB, b));
  return Object.fromEntries(
    cards.map(([id, box]) => {
      const y = Math.max(...depths.slice(box.x, box.x + box.w));
      depths.fill(y + box.h, box.x, box.x + box.w);
      return [id, { ...box, y }];
    }),
  );
}

/** The layout with one card as near to `wanted` as it can be. It goes above the cards whose middle is below its top. */
export function place(layout: Layout, id: string, wanted: Box): Layout {
  const others = Object.fromEntries(Object.entries(layout).filter(([other]) => other !== id));
  const cards = { ...stack(others, (box) => box.y), [id]: fit(wanted) };
  return stack(cards, (box, other) => (other === id ? box.y : box.y + box.h / 2));
}

export function resize(layout: Layout, id: string, box: Box, across: number, down: number): Layout {
  return place(layout, id, { ...box, w: Math.min(box.w + across, COLUMNS - box.x), h: box.h + down });
}

/** Moves a card by one column, or past the next card above or below it. */
export function step(layout: Layout, id: string, box: Box, across: number, down: number): Layout {
  if (down === 0) return place(layout, id, { ...box, x: box.x + across });
  const bottom = Math.max(...Object.values(layout).map(({ y, h }) => y + h));
  for (let y = box.y + down; y >= 0 && y <= bottom; y += down) {
    const next = place(layout, id, { ...box, y });
    if (next[id]?.y !== box.y) return next;
  }
  return layout;
}

function isBox(value: unknown): value is Box {
  return ["x", "y", "w", "h"].every((side) =>
    Number.isFinite((value as Record<string, unknown> | null)?.[side]),
  );
}

/** The layout that this browser keeps under `key`, with the box from `first` for any card that it lacks. */
export function recall(key: string, first: Layout): Layout {
  let kept: Record<string, unknown> | null = null;
  try {
    kept = JSON.parse(localStorage.getItem(key) ?? "null") as Record<string, unknown> | null;
  } catch {
    // Storage is off, or holds something else.
  }
  const cards = Object.entries(first).map(([id, box]) => {
    const own = kept?.[id];
    return [id, isBox(own) ? fit(own) : box] as const;
  });
  return stack(Object.fromEntries(cards), (box) => box.y);
}

export function remember(key: string, layout: Layout | null): void {
  try {
    if (layout) localStorage.setItem(key, JSON.stringify(layout));
    else localStorage.removeItem(key);
  } catch {
    // The layout then lasts as long as the page.
  }
}
