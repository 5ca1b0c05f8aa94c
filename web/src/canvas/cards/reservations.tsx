// Who holds which files, live from the arbiter that serves this page.

import { type Reservations as Held, ok } from "@berth/client";
import type { VNode } from "preact";
import { useMemo, useRef, useState } from "preact/hooks";
import { duration } from "../../shared/format";
import { useAction, useStream } from "../../shared/hooks";
import { Ago, Badge, Empty, ErrorNote, Loading, submitting, textOf } from "../../shared/ui";
import { Refusal, Scroll } from "../pieces";
import { useWorkspace } from "../workspace";

const MOST_SHOWN = 200;

export function Reservations(): VNode {
  const { berth, id, subject, member, admin } = useWorkspace();
  const [attempt, setAttempt] = useState(0);
  // eslint-disable-next-line react-hooks/exhaustive-deps -- a new client starts the stream again
  const arbiter = useMemo(() => berth.arbiter(location.origin), [berth, attempt]);
  const [held, setHeld] = useState<Held>();
  const stream = useStream((options) => arbiter.reservations(id, options), [arbiter, id], setHeld);
  const [seconds, setSeconds] = useState(900);
  const field = useRef<HTMLInputElement>(null);
  const act = useAction((work: () => Promise<unknown>) => work());

  const reserve = async (path: string): Promise<void> => {
    const body = { paths: [path], ttl_seconds: seconds };
    await ok(arbiter.api.POST("/v1/projects/{id}/reservations", { params: { path: { id } }, body }));
    if (field.current) field.current.value = "";
  };
  const renew = (reservation: string) =>
    ok(
      arbiter.api.POST("/v1/projects/{id}/reservations/{reservation}/renew", {
        params: { path: { id, reservation } },
        body: { ttl_seconds: seconds },
      }),
    );
  const release = (reservation: string) =>
    ok(
      arbiter.api.DELETE("/v1/projects/{id}/reservations/{reservation}", {
        params: { path: { id, reservation } },
      }),
    );

  return (
    <>
      {member && (
        <form class="tools" onSubmit={submitting((form) => act.run(() => reserve(textOf(form, "path"))))}>
          <input
            ref={field}
            class="grow"
            name="path"
            aria-label="Path to reserve"
            placeholder="File, or dir/"
            required
            autocomplete="off"
            onInput={act.dismiss}
          />
          <select
            aria-label="For how long"
            value={seconds}
            onChange={(event) => setSeconds(Number(event.currentTarget.value))}
          >
            {[300, 900, 3600, 8 * 3600].map((offer) => (
              <option key={offer} value={offer}>
                {duration(offer)}
              </option>
            ))}
          </select>
          <button class="small" aria-busy={act.busy}>
            Reserve
          </button>
        </form>
      )}
      <Refusal error={act.error} />
      {stream.state === "failed" ? (
        <ErrorNote error={stream.error} retry={() => setAttempt(attempt + 1)} />
      ) : !held ? (
        <Loading />
      ) : !held.items.length ? (
        <Empty title="Nothing is reserved">
          Others cannot save a reserved file here, nor can an agent's edit tool.
        </Empty>
      ) : (
        <Scroll label="Reserved paths">
          <ul class="rows">
            {held.items.slice(0, MOST_SHOWN).map(({ id, holder, paths, expires_at, request_id }) => {
              const [own, what] = [holder.kind === "person" && holder.id === subject, paths.join(", ")];
              return (
                <li key={id} class="wrap">
                  <div class="grow lines">
                    <code>{what}</code>
                    <small class="muted">
                      {own ? "You" : holder.name},{" "}
                      {request_id ? (
                        "until its request ends"
                      ) : (
                        <>
                          ends <Ago time={expires_at} ahead />
                        </>
                      )}
                    </small>
                  </div>
                  <div>
                    {own && (
                      <button
                        class="small quiet"
                        aria-label={`Renew ${what}`}
                        onClick={() => act.run(() => renew(id))}
                      >
                        Renew
                      </button>
                    )}
                    {(own || admin) && (
                      <button
                        class="small quiet"
                        aria-label={`Release ${what}`}
                        onClick={() => act.run(() => release(id))}
                      >
                        Release
                      </button>
                    )}
                  </div>
                </li>
              );
            })}
            {held.items.length > MOST_SHOWN && (
              <li class="muted">And {held.items.length - MOST_SHOWN} more.</li>
            )}
            {held.waiting.map(({ holder, paths }, index) => (
              <li key={index}>
                <div class="grow lines">
                  <code>{paths.join(", ")}</code>
                  <small class="muted">{holder.name}</small>
                </div>
                <Badge tone="warn">Waiting</Badge>
              </li>
            ))}
          </ul>
        </Scroll>
      )}
    </>
  );
}
