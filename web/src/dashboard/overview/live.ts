// The overview's stream. It is followed on every page, so that the bar can tell of work at risk.

import type { Schemas } from "@berth/client";
import { useState } from "preact/hooks";
import { type Stream, useStream } from "../../shared/hooks";
import { useSession } from "../../shared/session";

export type Overview = Schemas["Overview"];

export interface Live {
  overview: Overview | undefined;
  /** The period of the plots that is asked for, and the one that `overview` still has. */
  minutes: number;
  shownMinutes: number;
  setMinutes: (minutes: number) => void;
  stream: Stream;
  retry: () => void;
}

export function useOverview(): Live {
  const { berth } = useSession();
  const [asked, ask] = useState({ minutes: 60 });
  const [last, setLast] = useState<{ overview: Overview; minutes: number }>();
  const stream = useStream(
    (options) => berth.overview({ ...options, ...asked }),
    [berth, asked],
    (overview) => setLast({ overview, ...asked }),
  );
  return {
    overview: last?.overview,
    minutes: asked.minutes,
    shownMinutes: (last ?? asked).minutes,
    setMinutes: (minutes) => ask({ minutes }),
    stream,
    retry: () => ask({ ...asked }),
  };
}
