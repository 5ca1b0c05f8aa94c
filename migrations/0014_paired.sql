-- This text runs on SQLite and on PostgreSQL.

-- Redeeming one deletes its row.
CREATE TABLE pairings (
    id         TEXT PRIMARY KEY,
    hash       BYTEA NOT NULL UNIQUE, -- of its code
    owner_id   TEXT NOT NULL REFERENCES owners (id) ON DELETE CASCADE,
    created_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX pairings_of_an_owner ON pairings (owner_id, created_at, id);

-- Owners' own computers. They are apart from machines, whose rows Berth may destroy and counts as usage.
CREATE TABLE paired_machines (
    id          TEXT PRIMARY KEY,
    owner_id    TEXT NOT NULL REFERENCES owners (id) ON DELETE CASCADE,
    project_id  TEXT,           -- set once, with its first agent, and outlives the project
    key_hash    BYTEA NOT NULL, -- it outlives a revocation, so that the daemon can be told why
    report      BYTEA NOT NULL, -- encrypted JSON: its host, and the address that it came from
    session     TEXT,           -- names its latest connection
    created_at  BIGINT NOT NULL,
    seen_at     BIGINT NOT NULL,
    approved_at BIGINT,
    revoked_at  BIGINT
);
CREATE INDEX paired_machines_by_age ON paired_machines (created_at, id);
CREATE INDEX paired_machines_of_an_owner ON paired_machines (owner_id, created_at, id);

-- The paired machine that it is for. Null for the project's cloud machine.
ALTER TABLE agents ADD COLUMN paired_id TEXT;
ALTER TABLE requests ADD COLUMN paired_id TEXT;
