// Bringing people in by one-time links, and putting them out again.

import { Berth, ok, type Schemas } from "@berth/client";
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { useAction, useLoad } from "../shared/hooks";
import { useSession } from "../shared/session";
import { Ago, Copyable, Dialog, Empty, ErrorNote, Field, Loaded, submitting, textOf } from "../shared/ui";
import { Done, randomId } from "./pieces";
import { everything, useWorkspace } from "./workspace";

/** The most that may be asked. The server cuts it to the end of the sharer's own sign-in. */
const ACCESS_SECONDS = 7 * 86400;

type Person = Pick<Schemas["CreateProjectToken"], "subject" | "name" | "role">;

export function ShareDialog({ onClose }: { onClose: () => void }): VNode {
  // A token ends with its minter, so these come from the session's and not from the board's, which lasts an hour.
  const { berth, apiUrl } = useSession();
  const { id, subject: own } = useWorkspace();
  const [link, setLink] = useState<{ person: Person; url: string; expires_at: string }>();
  const people = useLoad(
    async (signal) => {
      const tokens = await everything((query) =>
        ok(berth.api.GET("/v1/projects/{id}/tokens", { params: { path: { id }, query }, signal })),
      );
      const latest = tokens.flatMap(({ subject, name, role, expires_at }) =>
        subject && role && subject !== own
          ? [[subject, { subject, name: name ?? subject, role, expires_at }] as const]
          : [],
      );
      return [...new Map(latest).values()];
    },
    [berth, id, own],
    5000,
  );
  const invite = useAction(async ({ subject, name, role }: Person) => {
    const body = { subject, name, role, ttl_seconds: ACCESS_SECONDS };
    const { token } = await ok(
      berth.api.POST("/v1/projects/{id}/tokens", { params: { path: { id } }, body }),
    );
    people.reload();
    const guest = new Berth({ url: apiUrl, token: token ?? "" });
    const { ticket, expires_at } = await ok(guest.api.POST("/v1/tickets", { body: { ttl_seconds: 3600 } }));
    setLink({ person: body, url: `${location.origin}/#ticket=${ticket}`, expires_at });
  });
  const revoke = useAction(async (subject: string) => {
    await ok(berth.api.DELETE("/v1/projects/{id}/tokens", { params: { path: { id }, query: { subject } } }));
    if (link?.person.subject === subject) setLink(undefined);
    people.reload();
  });
  const submit = (form: FormData): void =>
    invite.run({
      subject: `guest:${randomId(8)}`,
      name: textOf(form, "name"),
      role: textOf(form, "role") as Person["role"],
    });
  return (
    <Dialog title="Share this project" onClose={onClose}>
      <form class="row launch" onSubmit={submitting(submit)}>
        <Field label="Their name">
          <input name="name" required pattern=".*\S.*" maxLength={200} autocomplete="off" />
        </Field>
        <Field label="Role">
          <select name="role">
            <option value="member">Member</option>
            <option value="viewer">Viewer</option>
          </select>
        </Field>
        <button class="primary" aria-busy={invite.busy}>
          Make a link
        </button>
      </form>
      <small class="muted">
        A member works in the machine, and so can read its credentials. A viewer sees the timeline, the
        reservations and the list of checkpoints.
      </small>
      <ErrorNote error={invite.error ?? revoke.error} />
      {link && (
        <div class="stack" role="group" aria-label="The link">
          <Copyable text={link.url} />
          <p>
            It signs in {link.person.name} once, and expires <Ago time={link.expires_at} ahead />.
          </p>
        </div>
      )}
      <h3>People</h3>
      <Loaded load={people}>
        {(items) =>
          items.length ? (
            <ul class="rows">
              {items.map((person) => (
                <li key={person.subject}>
                  <div class="grow lines">
                    <span class="clip">{person.name}</span>
                    <small class="muted">
                      {person.role}, ends <Ago time={person.expires_at} ahead />
                    </small>
                  </div>
                  <button
                    class="small"
                    aria-label={`New link for ${person.name}`}
                    onClick={() => invite.run(person)}
                  >
                    New link
                  </button>
                  <button
                    class="small"
                    aria-label={`Revoke ${person.name}`}
                    onClick={() => revoke.run(person.subject)}
                  >
                    Revoke
                  </button>
                </li>
              ))}
            </ul>
          ) : (
            <Empty title="Nobody else has access" />
          )
        }
      </Loaded>
      <Done onClick={onClose} />
    </Dialog>
  );
}
