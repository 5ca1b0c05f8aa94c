-- This text runs on SQLite and on PostgreSQL. Both tables are written while the project's row in saves is held.

CREATE TABLE timelines (
    project_id TEXT PRIMARY KEY REFERENCES saves (project_id) ON DELETE CASCADE,
    head       BIGINT NOT NULL, -- the last id that was given out
    stored_at  BIGINT NOT NULL  -- that of the last event
);

CREATE TABLE timeline_events (
    project_id TEXT NOT NULL REFERENCES timelines (project_id) ON DELETE CASCADE,
    id         BIGINT NOT NULL,
    request_id TEXT,
    stored_at  BIGINT NOT NULL, -- never lower than that of an earlier id, so retention leaves no hole
    event      BYTEA NOT NULL,  -- encrypted JSON
    PRIMARY KEY (project_id, id)
);
CREATE INDEX timeline_of_a_request ON timeline_events (request_id, id) WHERE request_id IS NOT NULL;
CREATE INDEX timeline_by_age ON timeline_events (stored_at, id);
