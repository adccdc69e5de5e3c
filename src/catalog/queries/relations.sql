-- Relations by name in any schema, by schema and name, or by OID.
SELECT k.position, c.oid, n.nspname::text, c.relname::text, c.relkind = 'p',
       c.relhassubclass OR c.relhasrules OR c.relrowsecurity,
       -- A host has many names, so only a file or another database's name rules the target out.
       c.relkind = 'f' AND (
           SELECT h.prosrc = 'file_fdw_handler' OR h.prosrc = 'postgres_fdw_handler' AND (
                      SELECT option_value::name <> current_database()
                      FROM pg_options_to_table(s.srvoptions) WHERE option_name = 'dbname')
           FROM pg_foreign_table f
           JOIN pg_foreign_server s ON s.oid = f.ftserver
           JOIN pg_foreign_data_wrapper w ON w.oid = s.srvfdw
           JOIN pg_proc h ON h.oid = w.fdwhandler
           WHERE f.ftrelid = c.oid) IS NOT TRUE,
       CASE WHEN c.relpersistence <> 'p' THEN 'local' WHEN c.relkind IN ('r', 'p') THEN 'table'
            WHEN c.relkind IN ('v', 'm') THEN 'view' ELSE 'local' END,
       pg_get_userbyid(c.relowner)::text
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
