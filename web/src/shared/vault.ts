// Where the signed-in token is kept: in the tab's sessionStorage, from where the origin's other tabs can ask for it.

const NAME = "berth.token";
/** How long a new tab waits to hear whether another is signed in. */
const ASK_MS = 200;

type Word = { type: "ask" } | { type: "have"; token: string } | { type: "out"; token?: string };

const tabs = new BroadcastChannel(NAME);
const say = (word: Word): void => tabs.postMessage(word);
let held = stored(() => sessionStorage.getItem(NAME));

function listen(take: (word: Word) => void, signal?: AbortSignal): void {
  tabs.addEventListener("message", ({ data }: MessageEvent<Word>) => take(data), { signal });
}

listen(({ type }) => type === "ask" && held && say({ type: "have", token: held }));

export function keep(token: string | undefined): void {
  held = token;
  stored(() => (token ? sessionStorage.setItem(NAME, token) : sessionStorage.removeItem(NAME)));
}

/** This tab's, or the owner's from another tab, or the one that all other tabs agree on. */
export async function find(): Promise<string | undefined> {
  if (held) return held;
  const offers = new Set<string>();
  listen((word) => word.type === "have" && offers.add(word.token), AbortSignal.timeout(ASK_MS));
  say({ type: "ask" });
  await new Promise((resolve) => setTimeout(resolve, ASK_MS));
  const owners = [...offers].filter((token) => !token.startsWith("berth_pt_"));
  const candidates = owners.length ? owners : [...offers];
  return candidates.length === 1 ? candidates[0] : undefined;
}

/** In this tab, and in all others that have the same token, or with `everywhere` any token. */
export function forget(everywhere = false): void {
  if (held) say({ type: "out", token: everywhere ? undefined : held });
  keep(undefined);
}

export function whenForgotten(then: () => void, signal: AbortSignal): void {
  listen((word) => {
    if (word.type !== "out" || (word.token ?? held) !== held) return;
    keep(undefined);
    then();
  }, signal);
}

/** A browser may refuse storage, and the token then lasts as long as the page. */
function stored(access: () => string | null | void): string | undefined {
  try {
    return access() ?? undefined;
  } catch {
    return undefined;
  }
}
