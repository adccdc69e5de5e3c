-- What --schema full has made on the target, or has taken charge of.
CREATE TABLE freshgate.sync_objects (
    -- The SHA-256 of its kind and its full name, which can be too long for an index.
    id      bytea PRIMARY KEY,
    -- Its catalog, its OID there, and its name without the schema. A membership or a setting has no OID.
    catalog regclass NOT NULL,
    target  oid NOT NULL,
    name    text NOT NULL,
    record  jsonb NOT NULL
);
