-- This text runs on SQLite and on PostgreSQL.

-- The keys that a value may be under. A server starts only if it has them all.
CREATE TABLE encryption_keys (
    id TEXT PRIMARY KEY
);

-- An owner's account on a forge. A row outlives a disconnection, to name what its projects wait for.
CREATE TABLE forge_accounts (
    id           TEXT PRIMARY KEY, -- the same whenever this owner connects this account
    owner_id     TEXT NOT NULL REFERENCES owners (id) ON DELETE CASCADE,
    description  TEXT NOT NULL,   -- JSON
    present      BIGINT NOT NULL, -- 1 if the owner's new projects go here
    tokens       BYTEA,           -- encrypted JSON; null once disconnected
    version      BIGINT NOT NULL, -- counts the changes of tokens
    revoked      BIGINT NOT NULL, -- 1 if the forge has refused this version's refresh token
    renew_at     BIGINT,          -- when to use the refresh token although no project needs it
    leased_until BIGINT NOT NULL  -- until then, one replica alone may use the refresh token
);
CREATE INDEX forge_accounts_of_an_owner ON forge_accounts (owner_id);
CREATE UNIQUE INDEX one_present_account_for_an_owner ON forge_accounts (owner_id) WHERE present = 1;

-- A web flow that is under way.
CREATE TABLE forge_authorizations (
    ticket     TEXT PRIMARY KEY, -- a hash of the state, and later of the confirmation
    owner_id   TEXT NOT NULL REFERENCES owners (id) ON DELETE CASCADE,
    request    BYTEA NOT NULL,   -- encrypted JSON
    expires_at BIGINT NOT NULL
);
