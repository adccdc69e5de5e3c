-- Begins the records, once. The first release kept none, but it set an identity in the transaction
-- that published the table, which still shows in `xmin` unless the catalog row has changed since.
-- Any other FULL of a table that we know is `unsure`, and is undone only if it makes writes fail.
DO $$
DECLARE
    heading text := 'The replica identities that Freshgate has set: table OID, given, former.';
    records text := (SELECT coalesce(obj_description(oid, 'pg_publication'), '') FROM pg_publication WHERE pubname = '{name}');
BEGIN
    IF NOT starts_with(records, heading) THEN
        EXECUTE format('COMMENT ON PUBLICATION {name} IS %L', concat(heading, substring(records FROM '\n.*'), (
            SELECT string_agg(format(E'\n%s %s d%s', c.oid, relreplident, CASE WHEN is_ours IS NOT TRUE THEN ' unsure' END), '')
            FROM pg_class c
            LEFT JOIN pg_index i ON indrelid = c.oid AND indisreplident
            LEFT JOIN pg_publication_rel entry
                ON prrelid = c.oid AND prpubid = (SELECT oid FROM pg_publication WHERE pubname = '{name}'),
            LATERAL (SELECT entry.xmin = coalesce(i.xmin, c.xmin)) evidence (is_ours)
            WHERE c.oid = ANY ('{{known}}') AND (relreplident = 'f' OR relreplident = 'i' AND is_ours)
              AND strpos(records, E'\n' || c.oid || ' ') = 0)));
    END IF;
END $$
