-- This text runs on SQLite and on PostgreSQL.

-- A project's row is its lock. It is never deleted, so that the fence never starts again.
CREATE TABLE arbiter_projects (
    id      TEXT PRIMARY KEY,
    fence   BIGINT NOT NULL,
    version BIGINT NOT NULL -- grows with each change to the project's entries
);

CREATE TABLE arbiter_entries (
    project_id TEXT NOT NULL,
    kind       TEXT NOT NULL, -- reservation, waiter, revocation or replica
    id         TEXT NOT NULL,
    version    BIGINT NOT NULL, -- the project's, when this was written
    expires_at BIGINT NOT NULL, -- in milliseconds since 1970
    body       TEXT NOT NULL, -- JSON
    PRIMARY KEY (project_id, kind, id)
);
