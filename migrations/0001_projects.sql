-- This text runs on SQLite and on PostgreSQL. Times are milliseconds since the Unix epoch.

CREATE TABLE settings (
    name  TEXT PRIMARY KEY,
    value BYTEA NOT NULL
);

CREATE TABLE owners (
    id   TEXT PRIMARY KEY,
    name TEXT NOT NULL
);
INSERT INTO owners (id, name) VALUES ('default', 'default');

CREATE TABLE projects (
    id         TEXT PRIMARY KEY,
    owner_id   TEXT NOT NULL REFERENCES owners (id),
    canvas_id  TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    active_at  BIGINT NOT NULL,
    -- Counts the writes to spec and lifecycle, each of which names the generation that it read.
    generation BIGINT NOT NULL,
    spec       BYTEA NOT NULL, -- encrypted JSON
    lifecycle  TEXT NOT NULL,  -- JSON
    state      TEXT NOT NULL,  -- the two copied from lifecycle, to filter by
    desired    TEXT NOT NULL,
    UNIQUE (owner_id, canvas_id)
);
CREATE INDEX projects_by_age ON projects (created_at, id);
CREATE INDEX projects_by_state ON projects (state, created_at, id);

-- A row outlives its machine and its project, as the proof that the machine was this store's.
CREATE TABLE machines (
    id           TEXT PRIMARY KEY,
    project_id   TEXT,
    owner_id     TEXT,
    state        TEXT NOT NULL, -- blank, live, retired or destroyed
    key_hash     BYTEA,         -- null once the key is revoked
    image        TEXT NOT NULL,
    created_at   BIGINT NOT NULL,
    started_at   BIGINT,
    destroyed_at BIGINT,
    size         TEXT NOT NULL DEFAULT 'default',
    slot         BIGINT, -- with the next three, only for a machine of the warm pool
    fingerprint  TEXT,
    connected_at BIGINT,
    claimed_at   BIGINT,
    protected    BIGINT NOT NULL DEFAULT 0, -- 1 once its runtime knows that it holds work
    digest       TEXT,   -- with the next three, as its runtime last described it
    pod          TEXT,
    node         TEXT,
    last_termination TEXT
);
CREATE UNIQUE INDEX one_live_machine_for_a_project ON machines (project_id) WHERE state = 'live';
CREATE INDEX retired_machines ON machines (project_id) WHERE state = 'retired';

CREATE TABLE saves (
    project_id TEXT PRIMARY KEY REFERENCES projects (id) ON DELETE CASCADE,
    repository TEXT,  -- JSON, as are the next four
    omissions  TEXT,
    trouble    TEXT,
    delivery   TEXT,
    refusals   TEXT,
    account    TEXT,  -- the row of forge_accounts that has the repository; null for the operator's forge
    relocations BIGINT NOT NULL DEFAULT 0, -- how often the project has moved to a new repository
    owed       BIGINT -- the id of a final push that is asked for and not delivered, to find it by
);

CREATE TABLE chains (
    project_id    TEXT NOT NULL REFERENCES projects (id) ON DELETE CASCADE,
    chain         TEXT NOT NULL,             -- files or history
    uploads       BIGINT NOT NULL DEFAULT 0, -- how many were ever accepted, which numbers them
    moves         BIGINT NOT NULL DEFAULT 0, -- how often the pusher, not a machine, has set the tip
    tip           TEXT,
    tip_at        BIGINT,
    tip_upload    BIGINT NOT NULL DEFAULT 0,
    pushed        TEXT,
    pushed_at     BIGINT,
    pushed_upload BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (project_id, chain)
);

CREATE TABLE outbox (
    id         TEXT PRIMARY KEY,
    project_id TEXT NOT NULL REFERENCES projects (id) ON DELETE CASCADE,
    chain      TEXT NOT NULL,
    position   BIGINT, -- the upload's number; null until the whole pack has arrived
    parent     TEXT,
    commit_id  TEXT NOT NULL,
    bytes      BIGINT NOT NULL,
    urgent     BIGINT NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE INDEX outbox_in_order ON outbox (project_id, chain, position);

CREATE TABLE outbox_chunks (
    entry_id TEXT NOT NULL REFERENCES outbox (id) ON DELETE CASCADE,
    position BIGINT NOT NULL,
    data     BYTEA NOT NULL, -- encrypted
    PRIMARY KEY (entry_id, position)
);

-- The files of a project's `keep` paths, as its machine last sent them.
CREATE TABLE kept (
    project_id TEXT PRIMARY KEY REFERENCES projects (id) ON DELETE CASCADE,
    data       BYTEA NOT NULL -- encrypted
);

CREATE TABLE idempotency_keys (
    owner_id    TEXT NOT NULL REFERENCES owners (id),
    name        TEXT NOT NULL,
    fingerprint BYTEA NOT NULL,
    project_id  TEXT NOT NULL REFERENCES projects (id) ON DELETE CASCADE,
    status      BIGINT NOT NULL,
    created_at  BIGINT NOT NULL,
    PRIMARY KEY (owner_id, name)
);
CREATE INDEX idempotency_keys_by_age ON idempotency_keys (created_at);
