-- This text runs on SQLite and on PostgreSQL.

-- Tickets and cookies are signed, so nothing of them is stored.
CREATE TABLE previews (
    id         TEXT PRIMARY KEY,
    label      TEXT NOT NULL UNIQUE, -- the first part of its host's name
    project_id TEXT NOT NULL REFERENCES projects (id) ON DELETE CASCADE,
    port       BIGINT NOT NULL,
    is_public  BIGINT NOT NULL,
    maker      TEXT NOT NULL, -- JSON
    key_id     TEXT REFERENCES access_keys (id) ON DELETE CASCADE, -- the maker's; null for the operator
    created_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX previews_of_a_project ON previews (project_id, created_at, id);
CREATE INDEX previews_by_key ON previews (key_id);
CREATE INDEX previews_by_expiry ON previews (expires_at);
