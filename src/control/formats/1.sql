-- The names carry a prefix because a role called freshgate has this schema on its search_path.

CREATE TABLE freshgate.sync_instance (
    only_row     boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    id           text NOT NULL DEFAULT left(replace(gen_random_uuid()::text, '-', ''), 12),
    started      boolean NOT NULL DEFAULT true,
    -- Marks our transactions for a Freshgate that reads this database. The comment below has its hash.
    secret       text NOT NULL DEFAULT gen_random_uuid(),
    -- What the slot was made for. If the source shows anything else, changes were missed.
    origin       jsonb NOT NULL DEFAULT 'null',
    -- Every Active table has all commits below this position. The slot is never ahead of it.
    acknowledged pg_lsn NOT NULL DEFAULT '0/0'
);
INSERT INTO freshgate.sync_instance DEFAULT VALUES;
DO $$ BEGIN
    EXECUTE format('COMMENT ON TABLE freshgate.sync_instance IS %L',
        (SELECT 'Instance ' || id || '. SHA-256 of the secret: ' || encode(sha256(secret::bytea), 'hex') FROM freshgate.sync_instance));
END $$;

CREATE TABLE freshgate.sync_sets (
    name        text PRIMARY KEY,
    started     boolean NOT NULL,
    apply_order text NOT NULL,
    -- Whether changes that were themselves replicated into the source are left out.
    local_only  boolean NOT NULL DEFAULT false,
    -- With neither of these, the set is continuous.
    interval_ms bigint,
    event       text,
    -- A timed set may apply the commits below this position.
    released    pg_lsn NOT NULL DEFAULT '0/0',
    cycled_at   timestamptz NOT NULL DEFAULT now()
);
INSERT INTO freshgate.sync_sets VALUES ('default', true, 'dependency');

CREATE TABLE freshgate.sync_tables (
    id         integer PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    set_name   text NOT NULL REFERENCES freshgate.sync_sets,
    state      text NOT NULL,
    error      text,
    -- Whether the next load copies the rows, or keeps those of the target.
    copy_data  boolean NOT NULL,
    -- As a regclass, it still names the table after a dump and restore.
    target     regclass NOT NULL,
    definition jsonb NOT NULL
);

-- Apart from sync_tables, because every batch updates it.
CREATE TABLE freshgate.sync_positions (
    id       integer PRIMARY KEY REFERENCES freshgate.sync_tables ON DELETE CASCADE,
    -- Raising it turns away every writer that set out before.
    epoch    bigint NOT NULL DEFAULT 0,
    -- The table has all commits below this position.
    position pg_lsn NOT NULL DEFAULT '0/0'
) WITH (fillfactor = 20);

CREATE TABLE freshgate.sync_versions (
    id         integer REFERENCES freshgate.sync_tables ON DELETE CASCADE,
    version    integer,
    position   pg_lsn NOT NULL,
    changed_at timestamptz NOT NULL,
    structure  jsonb NOT NULL,
    PRIMARY KEY (id, version)
);

-- The leader holds an advisory lock, raises the epoch when it gets it, and beats while it lives.
CREATE TABLE freshgate.sync_lease (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    epoch    bigint NOT NULL DEFAULT 0,
    beats    bigint NOT NULL DEFAULT 0
);
INSERT INTO freshgate.sync_lease DEFAULT VALUES;

-- The leader's table states and watermarks, for other nodes. NULL while it does not keep them up.
CREATE TABLE freshgate.sync_board (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    epoch    bigint NOT NULL DEFAULT 0,
    revision bigint,
    roster   text,
    marks    text
);
INSERT INTO freshgate.sync_board DEFAULT VALUES;

-- Console commands on their way from other nodes to the leader, and the replies.
CREATE TABLE freshgate.sync_requests (
    id       bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    sent_at  timestamptz NOT NULL DEFAULT now(),
    request  text NOT NULL,
    taken_in bigint,
    reply    text
);
