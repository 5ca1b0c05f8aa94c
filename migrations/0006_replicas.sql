-- This text runs on SQLite and on PostgreSQL.

-- The orchestrators that run. Each adds itself, and is removed by the others when it stops beating.
CREATE TABLE replicas (
    id      TEXT PRIMARY KEY,
    address TEXT,           -- where the others reach it
    key     BYTEA NOT NULL, -- encrypted; what they show there
    beats   BIGINT NOT NULL
);

-- The replica that holds, or last held, the machine's tunnel; before that, the one that made it.
ALTER TABLE machines ADD COLUMN replica TEXT;
-- The replica on whose computer an embedded machine is. Null if any replica can reach it.
ALTER TABLE machines ADD COLUMN place TEXT;
-- The replica that is pushing.
ALTER TABLE saves ADD COLUMN pusher TEXT;
