-- A relation's columns. The last value says whether the type's values are OIDs of this server.
SELECT k.position, a.attnum, a.attname::text,
       concat(format_type(a.atttypid, a.atttypmod), ' ', nullif(a.attcollation, 0)::regcollation),
       (SELECT typname ~ '^_?reg' AND oid < 16384 FROM pg_type WHERE oid = a.atttypid)
FROM unnest($1::oid[]) WITH ORDINALITY k (oid, position)
     JOIN pg_attribute a ON a.attrelid = k.oid
WHERE a.attnum > 0 AND NOT a.attisdropped
ORDER BY 1, 2
