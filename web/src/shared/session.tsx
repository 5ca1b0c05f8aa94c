// Signing in, by a link's one-time ticket or by a key that is traded for a token at once and never kept.

import { Berth, BerthError, ok, type Schemas } from "@berth/client";
import { type ComponentChildren, type ComponentType, createContext, type VNode } from "preact";
import { useContext, useEffect, useState } from "preact/hooks";
import { ConnectionNotice } from "./connection";
import { keepFocus } from "./focus";
import { asError, useAction, useLoad, useTitle } from "./hooks";
import { Brand, ErrorNote, Field, Loading, submitting, textOf } from "./ui";
import * as vault from "./vault";

const SESSION_SECONDS = 12 * 3600;

type App = "dashboard" | "canvas";
type Me = Schemas["Me"];

export interface Session {
  /** Has the signed-in token. When the server stops taking it, the page asks to sign in again. */
  berth: Berth;
  me: Me;
  apiUrl: string;
  signOut: () => void;
}

interface Props {
  app: App;
  /** The API's address, or how to find it out. */
  apiUrl: string | (() => Promise<string>);
  /** Shown below the sign-in form. */
  Outside?: ComponentType;
  children: ComponentChildren;
}

const Current = createContext<Session | undefined>(undefined);

/** For what is inside {@link SignedIn}. */
export function useSession(): Session {
  const session = useContext(Current);
  if (!session) throw new Error("This part of the page needs a session.");
  return session;
}

/** Shows its children once someone is signed in, with the notice of a lost connection. */
export function SignedIn({ app, apiUrl, Outside, children }: Props): VNode {
  const [state, setState] = useState<{ session: Session } | { error?: Error }>();
  const [attempt, setAttempt] = useState(0);
  const again = (): void => setAttempt((count) => count + 1);
  useEffect(keepFocus, []);
  useEffect(() => {
    const abort = new AbortController();
    const end = (error?: Error): void => void (abort.signal.aborted || setState({ error }));
    setState(undefined);
    begin(app, apiUrl, end).then(
      (session) => abort.signal.aborted || setState(session ? { session } : {}),
      (thrown: unknown) => end(asError(thrown)),
    );
    vault.whenForgotten(end, abort.signal);
    window.addEventListener("hashchange", () => ticketInLink() && again(), abort);
    return () => abort.abort();
  }, [app, apiUrl, attempt]);

  if (state && "session" in state) {
    return (
      <Current.Provider value={state.session}>
        {children}
        <ConnectionNotice />
      </Current.Provider>
    );
  }
  return (
    <main class="door">
      <div class="panel stack">
        <h1>
          <Brand>{app}</Brand>
        </h1>
        {state ? (
          <SignIn app={app} apiUrl={apiUrl} error={state.error} again={again} />
        ) : (
          <Loading>Signing in</Loading>
        )}
        {Outside && <Outside />}
      </div>
    </main>
  );
}

/** A browser heeds `autofocus` only once for each page load. */
const focus = (field: HTMLElement | null): void => field?.focus();

function SignIn({
  app,
  apiUrl,
  error,
  again,
}: Omit<Props, "children"> & { error?: Error; again: () => void }): VNode {
  useTitle("Sign in");
  const submit = useAction(async (form: FormData) => {
    vault.keep(await trade(app, await resolve(apiUrl), textOf(form, "key")));
    again();
  });
  // Someone who clicks their link a second time may still be signed in by the first.
  const earlier = useLoad(() => vault.find(), []).data;
  const passing = error instanceof BerthError && error.passing;
  return (
    <form class="stack" onSubmit={submitting(submit.run)}>
      <p class="muted">
        Open {app === "canvas" && "a share link, or "}the link that <code>berth web</code> prints. Or sign in
        with a key.
      </p>
      <Field
        label={app === "dashboard" ? "Operator key" : "Owner key or operator key"}
        hint="It is traded for a token of 12 hours, and is not kept."
      >
        <input name="key" type="password" required pattern="\s*[!-~]+\s*" autocomplete="off" ref={focus} />
      </Field>
      <ErrorNote error={submit.error ?? error} retry={passing && !submit.error ? again : undefined} />
      <button class="primary" aria-busy={submit.busy}>
        Sign in
      </button>
      {earlier && !passing && (
        <button type="button" onClick={again}>
          Go on with your earlier sign-in
        </button>
      )}
    </form>
  );
}

/** Out of the address bar, and not yet redeemed. It waits here while the server cannot be reached. */
let ticket: string | undefined;

function ticketInLink(): string | undefined {
  return /^#ticket=(.*)/.exec(location.hash)?.[1];
}

function resolve(apiUrl: Props["apiUrl"]): Promise<string> {
  return typeof apiUrl === "string" ? Promise.resolve(apiUrl) : apiUrl();
}

/** `end` is called when the session that it gives is over. */
async function begin(
  app: App,
  api: Props["apiUrl"],
  end: (why?: Error) => void,
): Promise<Session | undefined> {
  if (ticketInLink() !== undefined) {
    ticket = ticketInLink();
    history.replaceState(null, "", location.pathname);
  }
  const apiUrl = await resolve(api);
  if (ticket !== undefined) {
    const redeemed = await new Berth({ url: apiUrl, token: "" }).api.POST("/v1/tickets/redeem", {
      body: { ticket },
    });
    if (redeemed.response.status < 500) ticket = undefined;
    vault.keep((await ok(Promise.resolve(redeemed))).token);
  }
  const token = await vault.find();
  if (!token) return undefined;
  vault.keep(token);

  let asked = false;
  // The client asks a second time only when the server has refused the token.
  const source = (): string => {
    if (!asked) return ((asked = true), token);
    const detail = "Your session has expired or was revoked. Sign in again.";
    const over = new BerthError({ status: 401, code: "signed_out", detail });
    vault.forget();
    end(over);
    throw over;
  };
  const berth = new Berth({ url: apiUrl, token: source });
  const me = await ok(berth.api.GET("/v1/me"));
  if (app === "dashboard" ? me.actor.kind !== "operator" : !me.owner) {
    vault.keep(undefined);
    throw new Error(`That link is not for the ${app}.`);
  }
  const signOut = (): void => {
    // The token is not revoked, since the share links and previews that it has made would end with it.
    vault.forget(true);
    end();
  };
  return { berth, me, apiUrl, signOut };
}

async function trade(app: App, url: string, key: string): Promise<string | undefined> {
  const { api } = new Berth({ url, token: key });
  const me = await ok(api.GET("/v1/me"));
  const body = { name: `The ${app}`, ttl_seconds: SESSION_SECONDS };
  const isOperator = me.actor.kind === "operator";
  if (app === "dashboard") {
    if (!isOperator) throw new Error("The dashboard takes the operator's key, and this is another.");
    return (await ok(api.POST("/v1/operator/tokens", { body }))).token ?? undefined;
  }
  if (me.project) return key;
  const owner = isOperator ? "default" : me.owner;
  if (!owner) throw new Error("An application has no projects of its own. Use the key of one of its owners.");
  return (
    (await ok(api.POST("/v1/owners/{owner}/tokens", { params: { path: { owner } }, body }))).token ??
    undefined
  );
}
