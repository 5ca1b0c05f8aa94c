-- This text runs on SQLite and on PostgreSQL.

CREATE TABLE applications (
    id         TEXT PRIMARY KEY,
    name       TEXT NOT NULL,
    created_at BIGINT NOT NULL
);

ALTER TABLE owners ADD COLUMN application_id TEXT REFERENCES applications (id); -- null for the operator's
ALTER TABLE owners ADD COLUMN external_id TEXT;
ALTER TABLE owners ADD COLUMN max_machines BIGINT; -- null for the operator's default
ALTER TABLE owners ADD COLUMN created_at BIGINT NOT NULL DEFAULT 0;
CREATE UNIQUE INDEX owners_by_external_id ON owners (external_id, (COALESCE(application_id, '')));
CREATE INDEX owners_by_age ON owners (created_at, id);
CREATE INDEX owners_of_an_application ON owners (application_id, created_at, id);

-- Keys and tokens. Revoking one deletes its row.
CREATE TABLE access_keys (
    id             TEXT PRIMARY KEY,
    hash           BYTEA NOT NULL UNIQUE,
    kind           TEXT NOT NULL, -- application_key, owner_key, owner_token or project_token
    holder         TEXT NOT NULL, -- the id of the application, owner or project that the kind names
    application_id TEXT REFERENCES applications (id) ON DELETE CASCADE,
    owner_id       TEXT REFERENCES owners (id) ON DELETE CASCADE,
    project_id     TEXT REFERENCES projects (id) ON DELETE CASCADE,
    minter_id      TEXT REFERENCES access_keys (id) ON DELETE CASCADE, -- of a token
    depth          BIGINT NOT NULL, -- how many minters are above it
    name           TEXT,
    subject        TEXT,
    role           TEXT,
    created_at     BIGINT NOT NULL,
    expires_at     BIGINT
);
CREATE INDEX access_keys_by_holder ON access_keys (holder, kind, created_at, id);
CREATE INDEX access_keys_by_owner ON access_keys (owner_id);
CREATE INDEX access_keys_by_project ON access_keys (project_id);
CREATE INDEX access_keys_by_minter ON access_keys (minter_id);
CREATE INDEX access_keys_by_expiry ON access_keys (expires_at);

-- Answers to repeat for an Idempotency-Key. They are encrypted with the caller's key, which the store lacks.
CREATE TABLE replies (
    id         BYTEA PRIMARY KEY,
    reply      BYTEA, -- null while the request is under way
    created_at BIGINT NOT NULL
);
CREATE INDEX replies_by_age ON replies (created_at);

-- No foreign keys: an entry outlives all that it names.
CREATE TABLE audit (
    id             TEXT PRIMARY KEY,
    created_at     BIGINT NOT NULL,
    actor          TEXT NOT NULL, -- JSON
    key_id         TEXT,
    action         TEXT NOT NULL,
    target         TEXT NOT NULL,
    owner_id       TEXT,
    application_id TEXT,
    status         BIGINT
);
CREATE INDEX audit_by_age ON audit (created_at, id);
CREATE INDEX audit_of_an_owner ON audit (owner_id, created_at, id);
CREATE INDEX audit_of_an_application ON audit (application_id, created_at, id);

-- Whose a deleted owner was, so that its application still sees what it used.
CREATE TABLE former_owners (
    id             TEXT PRIMARY KEY,
    application_id TEXT
);

CREATE INDEX usage_by_age ON machines ((COALESCE(claimed_at, created_at)), id);
CREATE INDEX usage_of_an_owner ON machines (owner_id, (COALESCE(claimed_at, created_at)), id);
