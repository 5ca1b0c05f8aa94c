-- This text runs on SQLite and on PostgreSQL.

-- access_keys also holds the kind operator_token, whose holder is a mark of the operator key that it came from.

-- One-time stand-ins for tokens. Redeeming one deletes its row.
CREATE TABLE tickets (
    hash       BYTEA PRIMARY KEY,
    key_id     TEXT NOT NULL REFERENCES access_keys (id) ON DELETE CASCADE,
    token      BYTEA NOT NULL, -- encrypted with the ticket, which the store lacks
    expires_at BIGINT NOT NULL
);
CREATE INDEX tickets_by_token ON tickets (key_id);
CREATE INDEX tickets_by_expiry ON tickets (expires_at);
