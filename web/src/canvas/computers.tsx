// The owner's own computers, and pairing another.

import { ok, type Schemas } from "@berth/client";
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { quoted } from "../shared/format";
import { type Load, useAction, useLoad } from "../shared/hooks";
import { nameOf, PairedActions } from "../shared/paired";
import { useSession } from "../shared/session";
import { Ago, Copyable, Dialog, ErrorNote, Loaded, State } from "../shared/ui";
import { Done } from "./pieces";

/** None for a guest, who may not list them. An owner has at most 100. */
export function useComputers(everyMs?: number): Load<Schemas["MachineDetails"][]> {
  const { berth, me } = useSession();
  return useLoad(
    async (signal) => {
      const params = { query: { kind: "paired" } } as const;
      return me.project ? [] : (await ok(berth.api.GET("/v1/machines", { params, signal }))).items;
    },
    [berth, me],
    everyMs,
  );
}

export function Computers(): VNode {
  const { api } = useSession().berth;
  const computers = useComputers(3000);
  const [pairing, setPairing] = useState<Schemas["Pairing"]>();
  const pair = useAction(() => ok(api.POST("/v1/pairings", { body: {} })).then(setPairing));
  const dismiss = (): void => {
    setPairing(undefined);
    computers.reload();
  };
  return (
    <section class="panel stack" aria-label="Your computers">
      <div class="row">
        <h2 class="grow">Your computers</h2>
        <button class="small" aria-busy={pair.busy} onClick={() => pair.run()}>
          Pair a computer
        </button>
      </div>
      <ErrorNote error={pair.error} />
      <Loaded load={computers}>
        {(machines) =>
          machines.length ? (
            <ul class="rows">
              {machines.map((machine) => (
                <li key={machine.id}>
                  <div class="grow lines">
                    <span class="clip">{nameOf(machine)}</span>
                    <small class="muted clip">
                      {machine.connected ? "Connected" : "Not connected"}, {machine.id}
                    </small>
                  </div>
                  <State state={machine.state} />
                  <PairedActions machine={machine} done={computers.reload} />
                </li>
              ))}
            </ul>
          ) : (
            <small class="muted">
              Agents can work on a computer of yours, and its files then stay there.
            </small>
          )
        }
      </Loaded>
      {pairing && (
        <Dialog title="Pair a computer" onClose={dismiss}>
          <p>On that computer, in the directory that agents are to work in, run:</p>
          <Copyable text={`berthd pair ${quoted(pairing.url)} ${pairing.code}`} />
          <p>
            The code works once, and expires <Ago time={pairing.expires_at} ahead />. Then start{" "}
            <code>berthd run</code>, and approve the computer here.
          </p>
          <Done onClick={dismiss} />
        </Dialog>
      )}
    </section>
  );
}
