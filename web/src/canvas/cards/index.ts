// Which cards a board has, and where they are at first.

import type { Card } from "../board/board";
import type { Visitor } from "../workspace";
import { Agents } from "./agents";
import { Checkpoints } from "./checkpoints";
import { Credentials } from "./credentials";
import { Files } from "./files";
import { Previews } from "./previews";
import { Reservations } from "./reservations";
import { Shells } from "./shells";
import { Timeline } from "./timeline";

export function cardsFor({ member, admin }: Visitor, cloud: boolean): Card[] {
  if (!cloud)
    return [
      ...(member ? [{ title: "Agents", Body: Agents, first: { x: 0, y: 0, w: 7, h: 18 } }] : []),
      { title: "Timeline", Body: Timeline, first: { x: member ? 7 : 0, y: 0, w: member ? 5 : 12, h: 18 } },
    ];
  if (!member)
    return [
      { title: "Timeline", Body: Timeline, first: { x: 0, y: 0, w: 7, h: 18 } },
      { title: "Reservations", Body: Reservations, first: { x: 7, y: 0, w: 5, h: 7 } },
      { title: "Checkpoints", Body: Checkpoints, first: { x: 7, y: 7, w: 5, h: 11 } },
    ];
  return [
    { title: "Agents", Body: Agents, first: { x: 0, y: 0, w: 4, h: 18 } },
    { title: "Terminals", Body: Shells, first: { x: 4, y: 0, w: 5, h: 9 } },
    { title: "Reservations", Body: Reservations, first: { x: 9, y: 0, w: 3, h: 9 } },
    { title: "Previews", Body: Previews, first: { x: 4, y: 9, w: 4, h: 9 } },
    { title: "Files", Body: Files, first: { x: 8, y: 9, w: 4, h: 9 } },
    { title: "Timeline", Body: Timeline, first: { x: 0, y: 18, w: admin ? 4 : 8, h: 10 } },
    { title: "Checkpoints", Body: Checkpoints, first: { x: admin ? 4 : 8, y: 18, w: 4, h: 10 } },
    ...(admin ? [{ title: "Credentials", Body: Credentials, first: { x: 8, y: 18, w: 4, h: 10 } }] : []),
  ];
}
