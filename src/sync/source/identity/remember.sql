-- Records that the table `target` is about to be `given` an identity, or with NULL forgets it.
-- A record is a line of our publication's comment: the table's OID, the identity that we gave it,
-- the one that it had (d, n, or the column numbers of an index), and perhaps a `note`.
DECLARE
    records text;
    former text;
BEGIN
    -- A comment cannot be locked without being written, so the other publication's is the lock.
    COMMENT ON PUBLICATION {name}_notices IS 'Carries notices of schema changes to Freshgate.';
    SELECT obj_description(oid, 'pg_publication') INTO records FROM pg_publication WHERE pubname = '{name}';
    SELECT coalesce(
        substring(records FROM format('\n%s %s (\S+)', target, relreplident)),
        (SELECT array_to_string(indkey, ',') FROM pg_index WHERE indrelid = target AND indisreplident),
        CASE relreplident WHEN 'n' THEN 'n' ELSE 'd' END)
    INTO former FROM pg_class WHERE oid = target;
    EXECUTE format('COMMENT ON PUBLICATION {name} IS %L', concat(
        regexp_replace(records, format('\n%s [^\n]*', target), ''),
        E'\n' || target || ' ' || given || ' ' || former || coalesce(' ' || note, '')));
END
