// What listens in the machine, shown in a frame or in a tab of its own.

import { type Berth, ok, type Schemas } from "@berth/client";
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { isWebAddress } from "../../shared/format";
import { useAction, useLoad } from "../../shared/hooks";
import { useSession } from "../../shared/session";
import { Empty, ErrorNote, Loaded } from "../../shared/ui";
import { IconButton, NoMachine, Tabs } from "../pieces";
import { everything, useWorkspace } from "../workspace";

/** `allow-same-origin` leaves the page its own origin, which its cookie needs. It may not navigate the canvas. */
const SANDBOX = "allow-scripts allow-same-origin allow-forms allow-modals allow-popups allow-downloads";

async function link(berth: Berth, id: string, preview: string): Promise<string> {
  const params = { path: { id, preview } };
  const { url } = await ok(berth.api.POST("/v1/projects/{id}/previews/{preview}/link", { params }));
  if (!isWebAddress(url) || new URL(url).origin === location.origin)
    throw new Error(
      "A preview needs a web address of its own. Ask the operator to check `BERTH_PREVIEW_URL`.",
    );
  return url;
}

export function Previews(): VNode {
  return useWorkspace().running ? <Running /> : <NoMachine />;
}

function Running(): VNode {
  // A preview and its links end with their maker's token, and the session's lasts longer than the board's.
  const { berth } = useSession();
  const { id } = useWorkspace();
  const load = useLoad(
    async (signal) => {
      const path = { id };
      const previews = await everything((query) =>
        ok(berth.api.GET("/v1/projects/{id}/previews", { params: { path, query }, signal })),
      );
      const ports = await everything((query) =>
        ok(berth.api.GET("/v1/projects/{id}/ports", { params: { path, query }, signal })),
      );
      return { previews, ports: ports.filter(({ reachable }) => reachable).map(({ port }) => port) };
    },
    [berth, id],
    3000,
  );
  const { previews = [], ports = [] } = load.data ?? {};
  const [picked, pick] = useState<string>();
  const [loads, setLoads] = useState(0);
  const current = previews.find((preview) => preview.id === picked) ?? previews[0];
  const act = useAction((work: () => Promise<unknown>) => work().then(load.reload));
  const create = async (port: number) =>
    pick(
      (await ok(berth.api.POST("/v1/projects/{id}/previews", { params: { path: { id } }, body: { port } })))
        .id,
    );
  const remove = (preview: string) =>
    ok(berth.api.DELETE("/v1/projects/{id}/previews/{preview}", { params: { path: { id, preview } } }));
  const openTab = async (preview: string) => open(await link(berth, id, preview), "_blank", "noreferrer");
  const offers = ports
    .filter((port) => !previews.some((preview) => preview.port === port))
    .slice(0, 12)
    .map((port) => (
      <button key={port} class="small" onClick={() => act.run(() => create(port))}>
        Preview port {port}
      </button>
    ));
  return (
    <>
      {current && (
        <div class="tools">
          <Tabs items={previews} current={current} label={({ port }) => `Port ${port}`} onPick={pick} />
          <IconButton icon="reload" label="Reload the preview" onClick={() => setLoads(loads + 1)} />
          <IconButton
            icon="outside"
            label="Open in a new tab"
            onClick={() => act.run(() => openTab(current.id))}
          />
          <IconButton
            icon="delete"
            label="End this preview"
            onClick={() => act.run(() => remove(current.id))}
          />
        </div>
      )}
      {current && offers.length > 0 && <div class="tools row">{offers}</div>}
      <ErrorNote error={act.error} />
      <Loaded load={load}>
        {() =>
          !current ? (
            <Empty title={offers.length ? "A server is listening" : "Nothing is listening"}>
              {offers.length ? (
                <div class="row offers">{offers}</div>
              ) : (
                "Start a server, and its port appears here."
              )}
            </Empty>
          ) : ports.includes(current.port) ? (
            <Frame key={`${current.id} ${loads}`} preview={current} />
          ) : (
            <Empty title={`Nothing listens on port ${current.port}`}>
              The preview comes back with its server.
            </Empty>
          )
        }
      </Loaded>
    </>
  );
}

function Frame({ preview }: { preview: Schemas["Preview"] }): VNode {
  const { berth } = useSession();
  const url = useLoad(
    () => link(berth, preview.project_id, preview.id),
    [berth, preview.project_id, preview.id],
  );
  // Only the first link is used. Another would reload the page whenever the tab comes back into view.
  const [first, setFirst] = useState<string>();
  if (url.data && !first) setFirst(url.data);
  if (!first) return <Loaded load={url}>{() => null}</Loaded>;
  return (
    <iframe
      class="fill"
      title={`Preview of port ${preview.port}`}
      src={first}
      sandbox={SANDBOX}
      referrerpolicy="no-referrer"
    />
  );
}
