-- A relation's children, rules and policies. The numbers are the bits of sql::Access.
SELECT k.position, e.*
FROM unnest($1::oid[]) WITH ORDINALITY k (oid, position)
     JOIN pg_class c ON c.oid = k.oid,
     LATERAL (
         SELECT 2, 'child', inhrelid, NULL::oid, NULL::text FROM pg_inherits WHERE inhparent = c.oid
         UNION ALL
         SELECT CASE ev_type WHEN '2' THEN 16 WHEN '3' THEN 4 WHEN '4' THEN 8
                             ELSE CASE c.relkind WHEN 'm' THEN 32 ELSE 29 END END,
                CASE WHEN ev_type <> '1' THEN 'changed'
                     WHEN c.relkind = 'm' THEN 'read' ELSE 'base' END,
                NULL, NULL, concat(ev_action, ' ', ev_qual)
         FROM pg_rewrite WHERE ev_class = c.oid AND ev_enabled <> 'D'
         UNION ALL
         -- SELECT FOR UPDATE is subject to the policies for UPDATE.
         SELECT CASE polcmd WHEN 'd' THEN 8 ELSE 29 END, 'read', NULL, NULL, polqual::text
         FROM pg_policy WHERE polrelid = c.oid AND c.relrowsecurity
         UNION ALL
         SELECT 20, 'read', NULL, NULL, polwithcheck::text
         FROM pg_policy WHERE polrelid = c.oid AND c.relrowsecurity
     ) e
