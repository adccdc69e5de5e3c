-- The types, relations, functions and operators that are built on a type, at any remove.
SELECT k.position, t.oid, r.oid, coalesce(t.typname, p.proname)::text, o.oprname::text,
       EXISTS (SELECT FROM pg_operator b WHERE b.oprname = o.oprname AND b.oid < 16384)
FROM unnest($1::oid[]) WITH ORDINALITY k (oid, position),
     LATERAL (
         WITH RECURSIVE found (class, oid) AS (
             SELECT 'pg_type'::regclass::oid, k.oid
             UNION
             SELECT next.*
             FROM found f, LATERAL (
                 SELECT classid, objid FROM pg_depend WHERE refclassid = f.class AND refobjid = f.oid
                 UNION ALL
                 SELECT 'pg_type'::regclass, reltype FROM pg_class
                 WHERE f.class = 'pg_class'::regclass AND oid = f.oid AND reltype <> 0
                 UNION ALL
                 SELECT 'pg_class'::regclass, typrelid FROM pg_type
                 WHERE f.class = 'pg_type'::regclass AND oid = f.oid AND typrelid <> 0
                 UNION ALL
                 SELECT 'pg_type'::regclass, contypid FROM pg_constraint
                 WHERE f.class = 'pg_constraint'::regclass AND oid = f.oid AND contypid <> 0
             ) next
             WHERE f.class IN ('pg_type'::regclass, 'pg_class'::regclass, 'pg_constraint'::regclass)
         )
         SELECT * FROM found
     ) f
     LEFT JOIN pg_type t ON f.class = 'pg_type'::regclass AND t.oid = f.oid
     LEFT JOIN pg_class r ON f.class = 'pg_class'::regclass AND r.oid = f.oid
     LEFT JOIN pg_proc p ON f.class = 'pg_proc'::regclass AND p.oid = f.oid
     LEFT JOIN pg_operator o ON f.class = 'pg_operator'::regclass AND o.oid = f.oid
