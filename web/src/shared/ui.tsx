// The pieces that both apps are made of. Their looks, and those of plain buttons, fields and tables, are in base.css.

import { BerthError } from "@berth/client";
import type { ComponentChildren, VNode } from "preact";
import { useEffect, useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { duration, words } from "./format";
import { type Load, useAction, useNow } from "./hooks";

export type Tone = "neutral" | "good" | "busy" | "warn" | "bad";

interface Parent {
  children?: ComponentChildren;
}

export function Brand({ children }: Parent): VNode {
  return (
    <span class="brand">
      <img src="icon.svg" alt="" width="22" height="22" /> Berth{" "}
      {children && <span class="muted">{children}</span>}
    </span>
  );
}

export function Badge({ tone = "neutral", children }: Parent & { tone?: Tone }): VNode {
  return <span class={`badge ${tone}`}>{children}</span>;
}

const TONES: Record<string, Tone> = {
  running: "good",
  completed: "good",
  allowed: "good",
  claimed: "good",
  approved: "good",
  starting: "busy",
  closing: "busy",
  working: "busy",
  awaiting_approval: "warn",
  pending: "warn",
  needs_login: "warn",
  blocked: "bad",
  failed: "bad",
  denied: "bad",
};

/** The state of a project, a machine, an agent, a request or an approval. */
export function State({ state }: { state: string }): VNode {
  return <Badge tone={TONES[state]}>{words(state)}</Badge>;
}

/** `2 s ago`, or `in 5 min` with `ahead`, kept current. */
export function Ago({ time, ahead }: { time: string; ahead?: boolean }): VNode {
  const seconds = (useNow() - Date.parse(time)) / 1000;
  return (
    <time dateTime={time} title={new Date(time).toLocaleString()}>
      {ahead ? `in ${duration(-seconds)}` : `${duration(seconds)} ago`}
    </time>
  );
}

/** The server's sentences, in which backticks mark code. */
export function Prose({ text }: { text: string }): VNode {
  return (
    <>
      {text.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? <code key={index}>{part}</code> : part))}
    </>
  );
}

export function Note({ tone = "neutral", children }: Parent & { tone?: Tone }): VNode {
  return <div class={`note ${tone}`}>{children}</div>;
}

/** Nothing, if there is no error. */
export function ErrorNote({ error, retry }: { error: Error | undefined; retry?: () => void }): VNode | null {
  if (!error) return null;
  return (
    <div class="note bad row" role="alert">
      <span class="grow">
        <Prose text={error.message} />
      </span>
      {retry && (
        <button type="button" class="small" onClick={retry}>
          Try again
        </button>
      )}
    </div>
  );
}

export function Loading({ children = "Loading" }: Parent): VNode {
  return (
    <p class="loading" role="status">
      <span class="spinner" /> {children}…
    </p>
  );
}

export function Empty({ title, children }: Parent & { title: string }): VNode {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {children && <div>{children}</div>}
    </div>
  );
}

/** Shows a load's data once it has any, and until then that it waits or why it has failed. */
export function Loaded<T>({
  load,
  children,
}: {
  load: Load<T>;
  children: (data: T) => ComponentChildren;
}): VNode {
  const { data, reload } = load;
  // The server's own words for this are for programs, and for writes.
  const isCutOff = load.error instanceof BerthError && load.error.code === "machine_unreachable";
  const error = isCutOff ? new Error("The machine is out of touch.") : load.error;
  if (data === undefined) return error ? <ErrorNote error={error} retry={reload} /> : <Loading />;
  // A lost connection has its notice for the whole page.
  const shown = error && "status" in error && error.status === 0 ? undefined : error;
  return (
    <>
      <ErrorNote error={shown} retry={reload} />
      {children(data)}
    </>
  );
}

/** A label around one control. */
export function Field({
  label,
  hint,
  children,
}: Parent & { label: string; hint?: ComponentChildren }): VNode {
  return (
    <div class="field">
      <label>
        <span>{label}</span>
        {children}
      </label>
      {hint && <small class="muted">{hint}</small>}
    </div>
  );
}

/** Modal for as long as it is rendered. Escape calls `onClose`, and the focus then goes back to where it was. */
export function Dialog({ title, onClose, children }: Parent & { title: string; onClose: () => void }): VNode {
  const [dialog, id] = [useRef<HTMLDialogElement>(null), useId()];
  useLayoutEffect(() => {
    const element = dialog.current;
    element?.showModal();
    return () => element?.close();
  }, [dialog]);
  return (
    <dialog ref={dialog} aria-labelledby={id} onClose={onClose}>
      <div class="stack">
        <h2 id={id}>{title}</h2>
        {children}
      </div>
    </dialog>
  );
}

/** A dialog's form. It closes when `onSubmit` succeeds, and shows the error when it does not. */
export function FormDialog(
  props: Parent & {
    title: string;
    /** The words on its button. */
    action: string;
    danger?: boolean;
    onSubmit: (form: FormData) => Promise<unknown>;
    onClose: () => void;
  },
): VNode {
  const submit = useAction((form: FormData) => props.onSubmit(form).then(props.onClose));
  return (
    <Dialog title={props.title} onClose={props.onClose}>
      <form class="stack" onSubmit={submitting(submit.run)}>
        {props.children}
        <ErrorNote error={submit.error} />
        <div class="row end">
          <button type="button" onClick={props.onClose}>
            Cancel
          </button>
          <button class={props.danger ? "danger" : "primary"} aria-busy={submit.busy}>
            {props.action}
          </button>
        </div>
      </form>
    </Dialog>
  );
}

/** An `onSubmit` that is given the form's fields. */
export function submitting(take: (form: FormData) => void): (event: Event) => void {
  return (event) => {
    event.preventDefault();
    take(new FormData(event.currentTarget as HTMLFormElement));
  };
}

/** A form's field, trimmed. */
export function textOf(form: FormData, name: string): string {
  const value = form.get(name);
  return typeof value === "string" ? value.trim() : "";
}

export function CopyButton({ text, children = "Copy" }: Parent & { text: string }): VNode {
  const [said, say] = useState<string>();
  useEffect(() => {
    const timer = setTimeout(() => say(undefined), 2000);
    return () => clearTimeout(timer);
  }, [said]);
  // There is no clipboard on a page that is not secure.
  const copy = async (): Promise<void> => navigator.clipboard.writeText(text);
  const onClick = (): void =>
    void copy().then(
      () => say("Copied"),
      () => say("Cannot copy"),
    );
  return (
    <button type="button" class="small" onClick={onClick} aria-live="polite">
      {said ?? children}
    </button>
  );
}

/** A command, a key or a link to take away. */
export function Copyable({ text }: { text: string }): VNode {
  return (
    <div class="copyable">
      <code>{text}</code>
      <CopyButton text={text} />
    </div>
  );
}

/** Names and values. One whose value is null, undefined or false is left out. */
export function Facts({ facts }: { facts: Record<string, ComponentChildren> }): VNode {
  const given = Object.entries(facts).filter(([, value]) => value != null && value !== false);
  return (
    <dl class="facts">
      {given.map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}
