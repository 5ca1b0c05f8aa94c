// What the dashboard's pages are laid out with.

import type { ComponentChildren, VNode } from "preact";
import { useId, useState } from "preact/hooks";
import { type Load, useTitle } from "../shared/hooks";
import { Loaded } from "../shared/ui";

/** How long a page waits between one answer and asking again. */
export const REFRESH_MS = 2000;

interface Titled {
  title: string;
  actions?: ComponentChildren;
  children?: ComponentChildren;
}

/** The list that a page belongs to. */
type Parent = [title: string, href: string];

export function Page({
  title,
  parent,
  badge,
  actions,
  children,
}: Titled & { parent?: Parent; badge?: VNode }): VNode {
  useTitle(title);
  return (
    <>
      <div class="heading">
        <div class="title">
          {parent && (
            <a class="parent" href={parent[1]}>
              {parent[0]}
            </a>
          )}
          <div class="row">
            <h1>{title}</h1>
            {badge && <span role="status">{badge}</span>}
          </div>
        </div>
        <div class="row">{actions}</div>
      </div>
      {children}
    </>
  );
}

/** The page of one thing, which is called `title` until it has loaded, and when it does not exist. */
export function PageOf<T>(props: {
  title: string;
  parent: Parent;
  load: Load<T>;
  children: (data: T) => VNode;
}): VNode {
  const loaded = <Loaded load={props.load}>{props.children}</Loaded>;
  if (props.load.data !== undefined) return loaded;
  return (
    <Page title={props.title} parent={props.parent}>
      {loaded}
    </Page>
  );
}

export function Section({ title, count, actions, children }: Titled & { count?: VNode }): VNode {
  const id = useId();
  return (
    <section class="panel stack" aria-labelledby={id}>
      <div class="row caption">
        <h2 id={id}>{title}</h2>
        <span class="grow">{count}</span>
        {actions}
      </div>
      {children}
    </section>
  );
}

/** A button, and the dialog that it opens. */
export function Opens(props: {
  label: string;
  /** Tells it apart from others with the same label, for a screen reader. */
  about?: string;
  class?: string;
  children: (close: () => void) => VNode;
}): VNode {
  const [open, setOpen] = useState(false);
  return (
    <>
      <button
        type="button"
        class={props.class}
        aria-haspopup="dialog"
        aria-label={props.about && `${props.label} ${props.about}`}
        onClick={() => setOpen(true)}
      >
        {props.label}
      </button>
      {open && props.children(() => setOpen(false))}
    </>
  );
}

/** A share of a limit. The words beside it must give the figures. */
export function Meter({
  label,
  value,
  of,
  tone,
}: {
  label: string;
  value: number;
  of: number;
  tone: string;
}): VNode {
  const share = of > 0 ? Math.min(1, value / of) : 0;
  return (
    <svg class={`meter ${tone}`} role="img" aria-label={`${label}: ${Math.round(share * 100)}%`}>
      <rect width={`${share * 100}%`} height="100%" />
    </svg>
  );
}

export function None({ children = "None" }: { children?: string }): VNode {
  return <span class="muted">{children}</span>;
}
