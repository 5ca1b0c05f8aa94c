// A machine's log, which follows its end until the reader scrolls away from it.

import { ok } from "@berth/client";
import type { VNode } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { useLoad } from "../shared/hooks";
import { useSession } from "../shared/session";
import { CopyButton, Dialog, Empty, Loaded } from "../shared/ui";
import { Opens, REFRESH_MS } from "./layout";

export function Logs({ machine }: { machine: string }): VNode {
  return (
    <Opens label="Logs" about={`of ${machine}`} class="small">
      {(close) => <LogDialog machine={machine} close={close} />}
    </Opens>
  );
}

function LogDialog({ machine, close }: { machine: string; close: () => void }): VNode {
  const { api } = useSession().berth;
  const load = useLoad(
    (signal) => ok(api.GET("/v1/machines/{machine}/logs", { params: { path: { machine } }, signal })),
    [api, machine],
    REFRESH_MS,
  );
  return (
    <Dialog title={`Logs of ${machine}`} onClose={close}>
      <div class="logs">
        <Loaded load={load}>
          {({ text }) => (text ? <Text text={text} /> : <Empty title="The daemon has logged nothing" />)}
        </Loaded>
      </div>
      <div class="row end">
        {load.data?.text && <CopyButton text={load.data.text} />}
        <button key="done" type="button" class="small" onClick={close}>
          Done
        </button>
      </div>
    </Dialog>
  );
}

function Text({ text }: { text: string }): VNode {
  const [box, following] = [useRef<HTMLPreElement>(null), useRef(true)];
  useLayoutEffect(() => {
    if (following.current) box.current?.scrollTo(0, box.current.scrollHeight);
  }, [box, following, text]);
  return (
    <pre
      ref={box}
      role="group"
      aria-label="The daemon's log"
      tabIndex={0}
      onScroll={({ currentTarget: { scrollTop, clientHeight, scrollHeight } }) =>
        (following.current = scrollHeight - scrollTop - clientHeight < 8)
      }
    >
      {text}
    </pre>
  );
}
