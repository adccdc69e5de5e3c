-- A type by schema and name, or by OID. The last value says whether its binary form may have OIDs in it.
SELECT k.position, t.oid, n.nspname::text, t.typname::text,
       t.typtype IN ('c', 'd') OR t.typcategory = 'A' OR EXISTS (
           SELECT FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid) AND rngsubtype >= 16384)
FROM unnest($1::text[], $2::text[], $3::oid[]) WITH ORDINALITY k (schema, name, oid, position),
     LATERAL (
         SELECT * FROM pg_type
         WHERE typname = k.name::name
           AND typnamespace = (SELECT oid FROM pg_namespace WHERE nspname = k.schema::name)
         UNION ALL
         SELECT * FROM pg_type WHERE oid = k.oid
     ) t
     JOIN pg_namespace n ON n.oid = t.typnamespace
