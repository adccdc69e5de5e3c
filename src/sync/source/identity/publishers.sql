-- The publications that send updates or deletes of the table $1. PostgreSQL refuses those statements
-- unless the table's replica identity suits each of them.
SELECT pubname::text AS publication,
    -- Why REPLICA IDENTITY FULL does not suit it.
    CASE
        WHEN prattrs IS NOT NULL THEN 'has a column list for it'
        WHEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = $1 AND NOT attisdropped
            AND (attgenerated = 'v' OR attgenerated = 's' AND to_jsonb(p) ->> 'pubgencols' = 'n'))
        THEN 'leaves out a generated column of it'
    END AS against_full,
    -- Any other identity has to cover these.
    ARRAY(SELECT attname FROM regexp_matches(prqual::text, ':varattno (\d+)', 'g') var
        JOIN pg_attribute ON (attrelid, attnum) = (prrelid, var[1]::int2)) AS filter_columns
FROM (SELECT ARRAY(SELECT $1 UNION SELECT relid::oid FROM pg_partition_ancestors($1))) lineage (tables)
JOIN pg_publication p ON pubupdate OR pubdelete
LEFT JOIN pg_publication_rel ON prpubid = p.oid AND prrelid = ANY (lineage.tables)
WHERE prrelid IS NOT NULL OR puballtables OR EXISTS (
    SELECT FROM pg_publication_namespace JOIN pg_class listed ON listed.relnamespace = pnnspid
    WHERE pnpubid = p.oid AND listed.oid = ANY (lineage.tables))
