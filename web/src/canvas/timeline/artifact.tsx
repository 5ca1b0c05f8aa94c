// A file that an agent handed over, to download or to read as plain text.

import { type Berth, ok, type Schemas } from "@berth/client";
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { bytes } from "../../shared/format";
import { useAction, useLoad } from "../../shared/hooks";
import { Dialog, Empty, ErrorNote, Loaded } from "../../shared/ui";
import { asText, download, LONGEST_TEXT } from "../content";
import { Done, Icon, IconButton } from "../pieces";
import { useWorkspace } from "../workspace";

function read(berth: Berth, id: string, artifact: string): Promise<ArrayBuffer> {
  const params = { path: { id, artifact } };
  return ok(berth.api.GET("/v1/projects/{id}/artifacts/{artifact}", { params, parseAs: "stream" })).then(
    (body) => new Response(body).arrayBuffer(),
  );
}

export function Artifact({ artifact }: { artifact: Schemas["Artifact"] }): VNode {
  const { berth, id, member } = useWorkspace();
  const [shown, setShown] = useState(false);
  const save = useAction(async () => download(artifact.path, await read(berth, id, artifact.id)));
  return (
    <div>
      <div class="artifact">
        <Icon name="file" />
        <code class="clip grow">{artifact.path}</code>
        <small class="muted">{bytes(artifact.bytes)}</small>
        {member && artifact.bytes <= LONGEST_TEXT && (
          <button class="small quiet" aria-label={`View ${artifact.path}`} onClick={() => setShown(true)}>
            View
          </button>
        )}
        {member && <IconButton icon="download" label={`Download ${artifact.path}`} onClick={save.run} />}
      </div>
      <ErrorNote error={save.error} />
      {shown && <Reader artifact={artifact} onClose={() => setShown(false)} />}
    </div>
  );
}

function Reader({ artifact, onClose }: { artifact: Schemas["Artifact"]; onClose: () => void }): VNode {
  const { berth, id } = useWorkspace();
  const load = useLoad(
    async () => ({ text: asText(await read(berth, id, artifact.id)) }),
    [berth, id, artifact.id],
  );
  return (
    <Dialog title={artifact.path} onClose={onClose}>
      <Loaded load={load}>
        {({ text }) =>
          text === undefined ? (
            <Empty title="This is not text">Download it instead.</Empty>
          ) : (
            <pre class="reader" tabIndex={0}>
              {text}
            </pre>
          )
        }
      </Loaded>
      <Done onClick={onClose} />
    </Dialog>
  );
}
