// A paired machine: what it says of itself, and approving, revoking and deleting it.

import { ok, type Schemas } from "@berth/client";
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { useSession } from "./session";
import { Ago, Facts, FormDialog } from "./ui";

type Machine = Schemas["MachineDetails"];
type Verb = "Approve" | "Revoke" | "Delete";

const VERBS: Partial<Record<Machine["state"], Verb[]>> = {
  awaiting_approval: ["Approve", "Delete"],
  approved: ["Revoke"],
  revoked: ["Delete"],
};

const WORDS: Record<Verb, string> = {
  Approve:
    "Approve it only if its id is the one that berthd pair printed on your computer. It can then be sent a project's requests.",
  Revoke:
    "Its requests are cancelled, and its daemon stops its work and exits. Its files stay where they are.",
  Delete: "Its key stops counting, and it leaves this list. Its files stay where they are.",
};

/** Its host's name, or its id if it gave none. */
export function nameOf({ id, paired }: Machine): string {
  return paired?.host.name || id;
}

export function PairedActions({ machine, done }: { machine: Machine; done: () => void }): VNode {
  const { api } = useSession().berth;
  const [verb, setVerb] = useState<Verb>();
  const params = { path: { machine: machine.id } };
  const calls: Record<Verb, () => Promise<unknown>> = {
    Approve: () => ok(api.POST("/v1/machines/{machine}/approve", { params })),
    Revoke: () => ok(api.POST("/v1/machines/{machine}/revoke", { params, body: {} })),
    Delete: () => ok(api.DELETE("/v1/machines/{machine}", { params })),
  };
  return (
    <>
      {VERBS[machine.state]?.map((offer) => (
        <button
          key={offer}
          type="button"
          class={offer === "Approve" ? "small primary" : "small"}
          aria-haspopup="dialog"
          aria-label={`${offer} ${machine.id}`}
          onClick={() => setVerb(offer)}
        >
          {offer}
        </button>
      ))}
      {verb && (
        <FormDialog
          title={`${verb} ${nameOf(machine)}?`}
          action={verb}
          danger={verb !== "Approve"}
          onSubmit={() => calls[verb]().then(done)}
          onClose={() => setVerb(undefined)}
        >
          <p>{WORDS[verb]}</p>
          <Reported machine={machine} />
        </FormDialog>
      )}
    </>
  );
}

function Reported({ machine: { id, paired } }: { machine: Machine }): VNode | null {
  if (!paired) return null;
  const { host, public_address, seen_at } = paired;
  const runtimes = host.runtimes.map(({ runtime, version }) => (version ? `${runtime} ${version}` : runtime));
  return (
    <Facts
      facts={{
        Id: <code>{id}</code>,
        System: `${host.platform} on ${host.architecture}`,
        Daemon: `${host.daemon_version}${host.service ? ", as a service" : ""}`,
        Runtimes: runtimes.join(", ") || "None reported",
        "Seen from": public_address,
        "Its addresses": host.local_addresses.join(", ") || null,
        "Last seen": <Ago time={seen_at} />,
      }}
    />
  );
}
