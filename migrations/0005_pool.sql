-- The pool's places are numbered, so that replicas which refill it at once cannot overfill it.
CREATE UNIQUE INDEX one_blank_machine_in_a_slot ON machines (slot) WHERE state = 'blank';
CREATE INDEX machines_by_age ON machines (created_at, id);
CREATE INDEX machines_by_state ON machines (state, project_id);

-- The pool that each replica is set up for. That of the oldest one alive is in force.
CREATE TABLE pool_wishes (
    replica     TEXT PRIMARY KEY,
    size        BIGINT NOT NULL,
    fingerprint TEXT NOT NULL,
    since       BIGINT NOT NULL
);

-- Has its one row while the operator has paused opens.
CREATE TABLE pause (
    id    BIGINT PRIMARY KEY CHECK (id = 1),
    since BIGINT NOT NULL,
    note  TEXT
);
