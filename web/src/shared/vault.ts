// Where the signed-in token is kept: in the tab's sessionStorage, from where the origin's other tabs can ask for it.

const NAME = "berth.token";
/** How long a new tab waits to hear whether another is signed in. */
const ASK_MS = 200;

type Word = { type: "ask" } | { type: "have"; token: string } | { type: "out"; token: string };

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

export function find(): Promise<string | undefined> {
  if (held) return Promise.resolve(held);
  return new Promise((resolve) => {
    listen((word) => word.type === "have" && resolve(word.token), AbortSignal.timeout(ASK_MS));
    setTimeout(resolve, ASK_MS);
    say({ type: "ask" });
  });
}

/** In this tab, and in all others that have the same token. */
export function forget(): void {
  if (held) say({ type: "out", token: held });
  keep(undefined);
}

export function whenForgotten(then: () => void, signal: AbortSignal): void {
  listen((word) => {
    if (word.type !== "out" || word.token !== held) return;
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
