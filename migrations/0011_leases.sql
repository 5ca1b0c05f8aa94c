-- This text runs on SQLite and on PostgreSQL.

-- The one key that signs tokens for the arbiter.
CREATE TABLE signing_keys (
    id   TEXT PRIMARY KEY,
    seed BYTEA NOT NULL -- encrypted
);

-- The project tokens that the arbiter takes. However one is revoked, its row stays with a null key_id
-- until the arbiter has been told.
CREATE TABLE signed_tokens (
    id         TEXT PRIMARY KEY,
    key_id     TEXT REFERENCES access_keys (id) ON DELETE SET NULL,
    project_id TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX signed_tokens_by_key ON signed_tokens (key_id);
CREATE INDEX signed_tokens_by_expiry ON signed_tokens (expires_at);

-- What agents have reserved under. No foreign keys: a row stays until the arbiter has been told that it is over.
CREATE TABLE leases (
    id         TEXT PRIMARY KEY,
    project_id TEXT NOT NULL,
    machine_id TEXT NOT NULL,
    agent_id   TEXT NOT NULL,
    request_id TEXT
);
