-- The replica identities that we have set: all, or that of the table $1. `remember.sql` writes them.
SELECT line[1]::oid AS relation, c.oid::regclass::text AS table_name, line[2] AS given, line[4] AS note,
    -- If not, the table is gone, or someone else has chosen its identity since.
    coalesce(c.relreplident::text = line[2], false) AS stands,
    coalesce(pg_has_role(c.relowner, 'USAGE'), false) AS is_owned,
    CASE WHEN line[3] = 'n' THEN 'NOTHING'
        WHEN line[3] <> 'd' AND former_key.name IS NOT NULL THEN 'USING INDEX ' || former_key.name
        ELSE 'DEFAULT' END AS former,
    publishers.*
FROM regexp_matches(
    (SELECT obj_description(oid, 'pg_publication') FROM pg_publication WHERE pubname = '{name}'),
    '^(\d{1,10}) ([dfi]) ([dn]|[\d,]+) ?(\w*)$', 'gn') line
LEFT JOIN pg_class c ON c.oid = line[1]::oid
LEFT JOIN LATERAL (
    SELECT quote_ident(x.relname), array_agg(attname)
    FROM pg_index i JOIN pg_class x ON x.oid = indexrelid
    JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY ((indkey::int2[])[:indnkeyatts - 1])
    WHERE indrelid = c.oid AND indisunique AND indimmediate AND indisvalid AND indpred IS NULL
      AND (line[3] = 'd' AND indisprimary OR line[3] = array_to_string(indkey, ','))
    GROUP BY x.relname HAVING bool_and(attnotnull) ORDER BY 1 LIMIT 1
) former_key (name, columns) ON true
CROSS JOIN LATERAL (
    SELECT coalesce(bool_or(publication = '{name}'), false) AS is_published,
        min(format('the publication %I %s', publication, against_full)) FILTER (WHERE against_full IS NOT NULL) AS against_full,
        -- Whether the former identity would fail another publication. Another Freshgate may keep a history.
        coalesce(bool_or(former_key.name IS NULL OR NOT filter_columns <@ former_key.columns
            OR publication ~ '^freshgate_[0-9a-f]{12}$') FILTER (WHERE publication <> '{name}'), false) AS is_needed
    FROM ({publishers}) each_publisher
) publishers
WHERE $1 IS NULL OR line[1] = $1::text
