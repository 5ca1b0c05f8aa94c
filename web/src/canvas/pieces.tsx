// Small parts that several cards have.

import { BerthError } from "@berth/client";
import type { ComponentChildren, VNode } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { Ago, Empty, ErrorNote } from "../shared/ui";
import { useWorkspace } from "./workspace";

const ICONS = {
  grip: "M6 3.5h.01M10 3.5h.01M6 8h.01M10 8h.01M6 12.5h.01M10 12.5h.01",
  corner: "M13 7l-6 6M13 11l-2 2",
  expand: "M9.5 3H13v3.5M6.5 13H3V9.5M13 3L9.5 6.5M3 13l3.5-3.5",
  shrink: "M13 6.5H9.5V3M3 9.5h3.5V13M9.5 6.5L13.5 2.5M6.5 9.5L2.5 13.5",
  close: "M4 4l8 8M12 4l-8 8",
  back: "M10 3L5 8l5 5",
  download: "M8 2.5v8M4.5 7L8 10.5 11.5 7M3 13.5h10",
  delete: "M3 4.5h10M6 4.5v-2h4v2M4.5 4.5l.5 9h6l.5-9",
  reload: "M13 8a5 5 0 1 1-1.5-3.6M12 1.8v3H9",
  outside: "M9 3h4v4M13 3L7.5 8.5M11.5 10v3H3V4.5h3",
  directory: "M2 3.5h4L7.5 5H14v7.5H2z",
  file: "M4 2h5l3 3v9H4zM9 2v3h3",
};

export function Icon({ name }: { name: keyof typeof ICONS }): VNode {
  return (
    <svg class={`icon icon-${name}`} viewBox="0 0 16 16" aria-hidden="true">
      <path d={ICONS[name]} />
    </svg>
  );
}

export function IconButton(props: { icon: keyof typeof ICONS; label: string; onClick: () => void }): VNode {
  return (
    <button
      type="button"
      class="quiet iconic"
      aria-label={props.label}
      title={props.label}
      onClick={props.onClick}
    >
      <Icon name={props.icon} />
    </button>
  );
}

export function Done({ onClick }: { onClick: () => void }): VNode {
  return (
    <div class="row end">
      <button onClick={onClick}>Done</button>
    </div>
  );
}

/** Which of a card's things is in front. */
export function Tabs<T extends { id: string }>(props: {
  items: T[];
  current: T | undefined;
  label: (item: T, index: number) => ComponentChildren;
  onPick: (id: string) => void;
}): VNode {
  return (
    <div class="tabs">
      {props.items.map((item, index) => (
        <button
          key={item.id}
          class="small quiet"
          aria-pressed={item === props.current}
          onClick={() => props.onPick(item.id)}
        >
          {props.label(item, index)}
        </button>
      ))}
    </div>
  );
}

/** The part of a card that scrolls. With `follow`, it stays at its end unless the reader has scrolled away. */
export function Scroll(props: { label: string; follow?: boolean; children: ComponentChildren }): VNode {
  const [box, content] = [useRef<HTMLDivElement>(null), useRef<HTMLDivElement>(null)];
  useLayoutEffect(() => {
    const element = box.current;
    if (!props.follow || !element || !content.current) return;
    let [atEnd, top] = [true, 0];
    element.onscroll = () => {
      const near = element.scrollHeight - element.scrollTop - element.clientHeight < 24;
      if (near || element.scrollTop < top) atEnd = near;
      top = element.scrollTop;
    };
    const observer = new ResizeObserver(() => atEnd && element.scrollTo(0, element.scrollHeight));
    observer.observe(element);
    observer.observe(content.current);
    return () => observer.disconnect();
  }, [box, content, props.follow]);
  return (
    <div class="scroll" ref={box} role="group" aria-label={props.label} tabIndex={0}>
      <div class="stack" ref={content}>
        {props.children}
      </div>
    </div>
  );
}

export function NoMachine(): VNode {
  const { state } = useWorkspace().project;
  if (state === "starting") return <Empty title="Waiting for the machine" />;
  return <Empty title="No machine">This works while the project is open.</Empty>;
}

/** An error. If someone's reservation is its cause, it says who and until when. */
export function Refusal({ error }: { error: Error | undefined }): VNode {
  if (!(error instanceof BerthError && error.conflicts.length)) return <ErrorNote error={error} />;
  return (
    <div class="note warn" role="alert">
      {error.conflicts.map(({ reservation_id, holder, paths, expires_at }, index) => (
        <p key={index}>
          <strong>{holder.name}</strong> {reservation_id ? "holds" : "is waiting for"}{" "}
          <code>{paths.join(", ")}</code> until {clock(expires_at)}{" "}
          <span aria-live="off">
            (<Ago time={expires_at} ahead />)
          </span>
          .
        </p>
      ))}
    </div>
  );
}

export function clock(time: string): string {
  return new Date(time).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit" });
}

/** `crypto.randomUUID` would need a secure page. */
export function randomId(bytes: number): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(bytes)), (byte) =>
    byte.toString(16).padStart(2, "0"),
  ).join("");
}
