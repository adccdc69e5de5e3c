-- A relation's columns. The last value says whether the type's values have OIDs of this server in them.
SELECT k.position, a.attnum, a.attname::text,
       concat(format_type(a.atttypid, a.atttypmod), ' ', nullif(a.attcollation, 0)::regcollation),
       EXISTS (
           WITH RECURSIVE parts (oid) AS (
               SELECT a.atttypid
               UNION
               SELECT part FROM parts JOIN pg_type t USING (oid), unnest(ARRAY[t.typbasetype, t.typelem]
                   || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0)) part
               WHERE t.oid >= 16384
           )
           SELECT FROM parts WHERE oid < 16384 AND (SELECT typname ~ '^_?reg' FROM pg_type t WHERE t.oid = parts.oid))
FROM unnest($1::oid[]) WITH ORDINALITY k (oid, position)
     JOIN pg_attribute a ON a.attrelid = k.oid
WHERE a.attnum > 0 AND NOT a.attisdropped
ORDER BY 1, 2
