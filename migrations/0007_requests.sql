-- This text runs on SQLite and on PostgreSQL. These tables are written under the lock on the project's timeline.

CREATE TABLE agents (
    id          TEXT PRIMARY KEY,
    project_id  TEXT NOT NULL REFERENCES projects (id) ON DELETE CASCADE,
    created_at  BIGINT NOT NULL,
    needs_login BIGINT NOT NULL DEFAULT 0,
    definition  BYTEA NOT NULL -- encrypted JSON
);
CREATE INDEX agents_of_a_project ON agents (project_id, created_at, id);

-- A row outlives its agent and its machine.
CREATE TABLE requests (
    id         TEXT PRIMARY KEY,
    project_id TEXT NOT NULL REFERENCES projects (id) ON DELETE CASCADE,
    agent_id   TEXT NOT NULL,
    created_at BIGINT NOT NULL, -- no two of a project have the same, so it orders the queue
    state      TEXT NOT NULL,   -- with the next, copied from shown, to filter by
    ended_at   BIGINT,
    shown      BYTEA NOT NULL,  -- encrypted JSON
    task       BYTEA,           -- encrypted JSON, with the prompt unmasked; null once it has ended
    once       TEXT,            -- a hash of the sender and its Idempotency-Key
    machine_id TEXT,            -- with the next, set once, before the machine hears of the request
    generation BIGINT,
    deadline   BIGINT,          -- when it ends, whatever the machine says
    cancelling BIGINT NOT NULL DEFAULT 0,
    recorded   BIGINT NOT NULL DEFAULT 0, -- how many of its entries are in the timeline
    reported   BIGINT NOT NULL DEFAULT 0, -- their bytes
    seq        BIGINT NOT NULL DEFAULT 0, -- that of its last event
    attached   BIGINT NOT NULL,           -- the bytes of its attachments, while they are kept
    bytes      BIGINT NOT NULL            -- of the request itself
);
CREATE INDEX requests_of_a_project ON requests (project_id, created_at, id);
CREATE INDEX open_requests ON requests (project_id, created_at) WHERE ended_at IS NULL;
CREATE INDEX requests_by_end ON requests (ended_at);
CREATE UNIQUE INDEX requests_by_key ON requests (project_id, once) WHERE once IS NOT NULL;
CREATE UNIQUE INDEX one_request_at_a_time ON requests (agent_id) WHERE machine_id IS NOT NULL AND ended_at IS NULL;

CREATE TABLE attachments (
    request_id TEXT NOT NULL REFERENCES requests (id) ON DELETE CASCADE,
    position   BIGINT NOT NULL,
    data       BYTEA NOT NULL, -- encrypted
    PRIMARY KEY (request_id, position)
);

CREATE TABLE approvals (
    id         TEXT PRIMARY KEY,
    project_id TEXT NOT NULL,
    request_id TEXT NOT NULL REFERENCES requests (id) ON DELETE CASCADE,
    position   BIGINT NOT NULL, -- the index of the entry that asked
    created_at BIGINT NOT NULL,
    state      TEXT NOT NULL,   -- with the next, copied from shown
    decided_at BIGINT,
    shown      BYTEA NOT NULL   -- encrypted JSON
);
CREATE INDEX approvals_of_a_project ON approvals (project_id, created_at, id);
CREATE INDEX approvals_of_a_request ON approvals (request_id, decided_at, position);

CREATE TABLE artifacts (
    id         TEXT PRIMARY KEY,
    project_id TEXT NOT NULL,
    request_id TEXT NOT NULL REFERENCES requests (id) ON DELETE CASCADE,
    created_at BIGINT NOT NULL,
    bytes      BIGINT NOT NULL,
    shown      BYTEA NOT NULL, -- encrypted JSON
    data       BYTEA NOT NULL  -- encrypted
);
CREATE INDEX artifacts_of_a_project ON artifacts (project_id, created_at, id);
CREATE INDEX artifacts_of_a_request ON artifacts (request_id);
