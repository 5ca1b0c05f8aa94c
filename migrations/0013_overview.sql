-- This text runs on SQLite and on PostgreSQL.

-- What happened in each minute in which anything did. Every replica adds its own.
CREATE TABLE tallies (
    minute        BIGINT PRIMARY KEY, -- since the Unix epoch
    opens         BIGINT NOT NULL,
    open_ms_sum   BIGINT NOT NULL,
    open_ms_max   BIGINT NOT NULL,
    pushes        BIGINT NOT NULL,
    failed_pushes BIGINT NOT NULL
);

-- Its one row is the latest that the operator's forge has told any replica of its rate limit.
CREATE TABLE forge_rate (
    id        BIGINT PRIMARY KEY CHECK (id = 1),
    allowed   BIGINT NOT NULL,
    remaining BIGINT NOT NULL,
    resets_at BIGINT NOT NULL,
    heard_at  BIGINT NOT NULL
);

-- When the operator revoked it. For a machine that a project had, this is the record of the force.
ALTER TABLE machines ADD COLUMN revoked_at BIGINT;

-- Since when it has had a file that cannot be saved, while it has one.
ALTER TABLE machines ADD COLUMN omitting_since BIGINT;
