// One notice for the whole page, while any part of it is cut off from its server.

import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";

let troubled = 0;
const changes = new EventTarget();

function count(step: number): void {
  troubled += step;
  changes.dispatchEvent(new Event("change"));
}

export function useTrouble(inTrouble: boolean): void {
  useEffect(() => {
    if (!inTrouble) return;
    count(1);
    return () => count(-1);
  }, [inTrouble]);
}

export function ConnectionNotice(): VNode {
  const [shown, setShown] = useState(false);
  useEffect(() => {
    const update = (): void => setShown(troubled > 0);
    update();
    changes.addEventListener("change", update);
    return () => changes.removeEventListener("change", update);
  }, []);
  return (
    <div role="status">
      {shown && (
        <p class="connection">
          <span class="spinner" /> Reconnecting. What you see may be out of date.
        </p>
      )}
    </div>
  );
}
