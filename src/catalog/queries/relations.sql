-- Relations by name in any schema, by schema and name, or by OID.
SELECT k.position, c.oid, n.nspname::text, c.relname::text, c.relkind = 'p',
       c.relhassubclass OR c.relhasrules OR c.relrowsecurity
FROM unnest($1::text[], $2::text[], $3::oid[]) WITH ORDINALITY k (schema, name, oid, position),
     LATERAL (
         -- One more than names::MAX_MEANINGS.
         (SELECT * FROM pg_class
          WHERE k.schema IS NULL AND relname = k.name::name AND relkind NOT IN ('i', 'I', 'c')
          LIMIT 33)
         UNION ALL
         SELECT * FROM pg_class
         WHERE k.schema IS NOT NULL AND relname = k.name::name
           AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = k.schema::name)
         UNION ALL
         SELECT * FROM pg_class WHERE oid = k.oid
     ) c
     JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind NOT IN ('i', 'I', 'c')
