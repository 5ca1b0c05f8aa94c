// Edits that are not saved. They outlast the board and the sign-in, and only closing the tab loses them.

import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { download } from "./content";

export interface Version {
  /** As a text area holds it, with `\n` for each line's end. Undefined if the file cannot be edited. */
  text?: string;
  crlf?: boolean;
  etag?: string;
}

export interface Edit {
  /** The version that the text was made from. */
  base: Version;
  text?: string;
}

/** By the project's id. */
export const drafts = new Map<string, Edit & { path: string }>();

addEventListener("beforeunload", (event) => drafts.size > 0 && event.preventDefault());

export function contentOf({ base, text = "" }: Edit): string {
  return base.crlf ? text.replaceAll("\n", "\r\n") : text;
}

/** For the pages that have no editor. */
export function Drafts(): VNode {
  const [, redraw] = useState(0);
  const discard = (id: string): void => {
    drafts.delete(id);
    redraw((count) => count + 1);
  };
  return (
    <>
      {[...drafts].map(([id, draft]) => (
        <div key={id} class="note warn row">
          <span class="grow">
            Your edits to <code>{draft.path}</code> are not saved. They wait in this tab until you are back in
            their project.
          </span>
          <button class="small" onClick={() => download(draft.path, new Blob([contentOf(draft)]))}>
            Download them
          </button>
          <button class="small" onClick={() => discard(id)}>
            Discard them
          </button>
        </div>
      ))}
    </>
  );
}
