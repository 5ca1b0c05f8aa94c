-- This text runs on SQLite and on PostgreSQL.

-- The credentials of all of an owner's projects. One row, so that a project is read with them in one statement.
CREATE TABLE owner_credentials (
    owner_id  TEXT PRIMARY KEY REFERENCES owners (id) ON DELETE CASCADE,
    variables BYTEA NOT NULL -- encrypted JSON
);
