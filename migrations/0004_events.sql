-- This text runs on SQLite and on PostgreSQL.

-- A row outlives its project and its owner.
CREATE TABLE events (
    name           TEXT PRIMARY KEY, -- random; a webhook's `webhook-id`
    id             BIGINT UNIQUE,    -- null until it is numbered, which is after it is committed
    turn           BIGINT NOT NULL,  -- orders those of one project that are not numbered yet
    project_id     TEXT NOT NULL,
    owner_id       TEXT NOT NULL,
    application_id TEXT,
    kind           TEXT NOT NULL,
    happened_at    BIGINT NOT NULL,
    payload        TEXT NOT NULL     -- JSON
);
CREATE INDEX events_of_a_project ON events (project_id, id);
CREATE INDEX events_of_an_owner ON events (owner_id, id);
CREATE INDEX events_of_an_application ON events (application_id, id);

-- One row: the id of the newest event that is past its retention.
CREATE TABLE event_horizon (
    id BIGINT NOT NULL
);
INSERT INTO event_horizon (id) VALUES (0);

-- The projects whose machine last reported that it cannot checkpoint.
CREATE TABLE failing_checkpoints (
    project_id TEXT PRIMARY KEY REFERENCES projects (id) ON DELETE CASCADE,
    since      BIGINT NOT NULL
);
CREATE INDEX failing_pushes ON saves (project_id) WHERE trouble IS NOT NULL;

CREATE TABLE webhooks (
    id              TEXT PRIMARY KEY,
    application_id  TEXT REFERENCES applications (id) ON DELETE CASCADE,
    owner_id        TEXT REFERENCES owners (id) ON DELETE CASCADE,
    holder          TEXT NOT NULL,   -- `operator`, `application:ID` or `owner:ID`
    slot            BIGINT NOT NULL, -- there are only so many, which bounds a holder's webhooks
    endpoint        BYTEA NOT NULL,  -- encrypted JSON: the URL and the secret
    created_at      BIGINT NOT NULL,
    lease           TEXT,
    leased_until    BIGINT NOT NULL DEFAULT 0,
    delivered_at    BIGINT,
    last_error      TEXT,            -- JSON
    abandoned       BIGINT NOT NULL DEFAULT 0,
    UNIQUE (holder, slot)
);

-- No foreign key, so that deleting a webhook cannot fail a project's change that races with it.
CREATE TABLE webhook_messages (
    webhook_id TEXT NOT NULL,
    event_name TEXT NOT NULL,
    attempts   BIGINT NOT NULL DEFAULT 0,
    due_at     BIGINT NOT NULL,
    PRIMARY KEY (webhook_id, event_name)
);
CREATE INDEX webhook_messages_by_time ON webhook_messages (due_at);
CREATE INDEX webhook_messages_of_an_event ON webhook_messages (event_name);
