// Pausing and resuming opens.

import { ok } from "@berth/client";
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { useAction, useLoad } from "../../shared/hooks";
import { useSession } from "../../shared/session";
import { Ago, Badge, ErrorNote, Field, FormDialog, Loaded, Note, textOf } from "../../shared/ui";
import { REFRESH_MS, Section } from "../layout";

export function Opening(): VNode {
  const { api } = useSession().berth;
  const pause = useLoad((signal) => ok(api.GET("/v1/pause", { signal })), [api], REFRESH_MS);
  const resume = useAction(() => ok(api.DELETE("/v1/pause")).then(pause.reload));
  const [asking, setAsking] = useState(false);
  const begin = (form: FormData): Promise<void> =>
    ok(api.PUT("/v1/pause", { body: { note: textOf(form, "note") || undefined } })).then(pause.reload);
  const badge =
    pause.data &&
    (pause.data.paused ? <Badge tone="warn">Paused</Badge> : <Badge tone="good">Allowed</Badge>);
  return (
    <Section title="Opens" actions={badge}>
      <Loaded load={pause}>
        {({ paused, since, note }) => (
          <>
            <p class="muted">
              {paused && since ? (
                <>
                  Paused <Ago time={since} />. Open projects go on.
                </>
              ) : (
                "Pause them while the forge is down."
              )}
            </p>
            {note && <Note>{note}</Note>}
            <div class="row">
              <button
                type="button"
                class="small"
                aria-busy={resume.busy}
                onClick={() => (paused ? resume.run() : setAsking(true))}
              >
                {paused ? "Resume opens" : "Pause opens"}
              </button>
            </div>
          </>
        )}
      </Loaded>
      <ErrorNote error={resume.error} />
      {asking && (
        <FormDialog title="Pause opens" action="Pause" onSubmit={begin} onClose={() => setAsking(false)}>
          <p>
            Until you resume, a project that needs a new machine is refused. Open projects go on, and a lost
            machine is still replaced.
          </p>
          <Field label="Note" hint="Optional. It is shown to those who are refused.">
            <input name="note" maxLength={500} autocomplete="off" />
          </Field>
        </FormDialog>
      )}
    </Section>
  );
}
