-- What runs when a relation's rows change. The numbers are the bits of sql::Access.
SELECT k.position, e.*
FROM unnest($1::oid[]) WITH ORDINALITY k (oid, position),
     LATERAL (
         -- A foreign key is a set of triggers on either table, each of which names the other.
         SELECT tgtype & 28,
                CASE WHEN tgfoid::regproc::text ~ 'RI_FKey_(cascade|set)' OR tgdeferrable AND NOT tgisinternal
                     THEN 'changed' ELSE 'read' END,
                nullif(tgconstrrelid, 0), tgfoid, tgqual::text
         FROM pg_trigger WHERE tgrelid = k.oid AND tgenabled <> 'D'
             -- The sync engine's guard against writes reads no table.
             AND NOT starts_with(tgname, 'freshgate_guard')
         UNION ALL
         SELECT 20, 'read', NULL, NULL, adbin::text FROM pg_attrdef WHERE adrelid = k.oid
         UNION ALL
         SELECT 20, 'read', NULL, 'pg_catalog.nextval'::regproc, NULL
         FROM pg_attribute WHERE attrelid = k.oid AND attidentity <> ''
         UNION ALL
         SELECT 20, 'read', NULL, NULL, conbin::text
         FROM pg_constraint WHERE conrelid = k.oid AND contype = 'c'
         UNION ALL
         SELECT 20, 'read', NULL, NULL, t.typdefaultbin::text
         FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
         WHERE a.attrelid = k.oid AND a.atttypid >= 16384
     ) e
