// The forge accounts that an owner has connected.

import { ok, type Schemas } from "@berth/client";
import type { VNode } from "preact";
import { useLoad } from "../../shared/hooks";
import { useSession } from "../../shared/session";
import { Ago, Badge, Field, FormDialog, Loaded, Note, Prose, textOf } from "../../shared/ui";
import { Opens, REFRESH_MS, Section } from "../layout";

interface Props {
  owner: string;
  done: () => void;
}

export function Forge({ owner }: { owner: string }): VNode {
  const { api } = useSession().berth;
  const load = useLoad(
    (signal) => ok(api.GET("/v1/owners/{owner}/forge", { params: { path: { owner } }, signal })),
    [api, owner],
    REFRESH_MS,
  );
  const allowed = load.data?.allowed ?? [];
  return (
    <Section
      title="Forge"
      actions={allowed.length > 0 && <Connect owner={owner} allowed={allowed} done={load.reload} />}
    >
      <Loaded load={load}>
        {({ account, earlier, shared }) => (
          <>
            {!account &&
              (shared ? (
                <p>No account is connected, so new projects go to the operator's forge.</p>
              ) : (
                <Note tone="warn">No account is connected, so new projects are refused.</Note>
              ))}
            {allowed.length === 0 && (
              <p class="muted">
                To let owners connect one, list its forge in <code>BERTH_OWNER_FORGES</code>.
              </p>
            )}
            {(account ?? earlier[0]) && (
              <ul class="rows top">
                {[...(account ? [account] : []), ...earlier].map((each) => (
                  <Account
                    key={each.id}
                    owner={owner}
                    account={each}
                    present={each === account}
                    done={load.reload}
                  />
                ))}
              </ul>
            )}
          </>
        )}
      </Loaded>
    </Section>
  );
}

function Account({
  owner,
  account,
  present,
  done,
}: Props & { account: Schemas["ForgeAccount"]; present: boolean }): VNode {
  const { api } = useSession().berth;
  const name = account.organisation ?? account.login;
  const disconnect = (): Promise<void> =>
    ok(
      api.DELETE("/v1/owners/{owner}/forge", { params: { path: { owner }, query: { account: account.id } } }),
    ).then(done);
  return (
    <li>
      <div class="grow stack account">
        <div class="row">
          <strong>{name}</strong>
          <Badge tone={present ? "good" : "neutral"}>
            {present ? "Gets new projects" : "Serves earlier projects"}
          </Badge>
          {account.revoked && <Badge tone="bad">Must be authorised again</Badge>}
        </div>
        <code class="muted">{account.url}</code>
        <small class="muted">
          Connected <Ago time={account.connected_at} /> as {account.login},{" "}
          {account.web_flow ? "through the GitHub App" : "by a token"}
        </small>
        {account.warning && (
          <Note tone="warn">
            <Prose text={account.warning} />
          </Note>
        )}
      </div>
      <Opens label="Disconnect" about={name} class="small">
        {(close) => (
          <FormDialog
            title={`Disconnect ${name}`}
            action="Disconnect"
            danger
            onSubmit={disconnect}
            onClose={close}
          >
            <p>
              Projects whose repositories are there can no longer push or reopen. Their work waits in the
              outbox, and their closes block, until it is connected again.
            </p>
            <p class="muted">Berth forgets the token, and revokes nothing on the forge.</p>
          </FormDialog>
        )}
      </Opens>
    </li>
  );
}

function Connect({ owner, allowed, done }: Props & { allowed: Schemas["ForgeAddress"][] }): VNode {
  const { api } = useSession().berth;
  const connect = (form: FormData): Promise<void> => {
    const body = {
      url: textOf(form, "url"),
      token: textOf(form, "token"),
      organisation: textOf(form, "organisation") || undefined,
    };
    return ok(api.PUT("/v1/owners/{owner}/forge", { params: { path: { owner } }, body })).then(done);
  };
  return (
    <Opens label="Connect an account" class="small">
      {(close) => (
        <FormDialog title="Connect a forge account" action="Connect" onSubmit={connect} onClose={close}>
          <Field label="Forge">
            <select name="url">
              {allowed.map(({ url }) => (
                <option key={url}>{url}</option>
              ))}
            </select>
          </Field>
          <Field label="Token" hint="It is checked at once, stored encrypted, and never shown again.">
            <input name="token" type="password" required maxLength={4096} autocomplete="off" />
          </Field>
          <Field
            label="Organisation"
            hint="Optional. Without one, repositories go to the token's own account."
          >
            <input name="organisation" maxLength={200} autocomplete="off" />
          </Field>
        </FormDialog>
      )}
    </Opens>
  );
}
