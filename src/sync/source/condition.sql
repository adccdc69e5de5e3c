-- The only policy on the table $1: its expression, the columns in it, and why it will not do as a
-- row filter. OIDs from 16384 up are users' objects.
WITH policy AS (
    SELECT * FROM pg_policy WHERE polrelid = $1::text::regclass
), named AS (
    SELECT refclassid, refobjid FROM policy JOIN pg_depend ON (classid, objid) = ('pg_policy'::regclass, policy.oid)
    WHERE refobjid <> polrelid
), operands AS (
    SELECT DISTINCT attname, atttypid FROM policy JOIN pg_depend ON (classid, objid) = ('pg_policy'::regclass, policy.oid)
    JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid) WHERE refobjid = polrelid
), used (class, object) AS (
    TABLE named UNION SELECT 'pg_type'::regclass::oid, atttypid FROM operands
)
SELECT pg_get_expr(polqual, polrelid) AS sql, ARRAY(SELECT attname::text FROM operands) AS columns, CASE
    WHEN polwithcheck IS NOT NULL THEN 'it is not one expression'
    WHEN polqual::text ~ '\{SUBLINK ' THEN 'it has a subquery'
    WHEN polqual::text ~ ':varattno (0|-)' THEN 'it uses a system column or the whole row'
    -- A user's function can be replaced unnoticed, and a domain's check may call one.
    ELSE (
        SELECT min(format('it uses the %s, which is not part of PostgreSQL or an extension', pg_describe_object(class, object, 0)))
        FROM used WHERE object >= 16384 AND class <> 'pg_collation'::regclass
          AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (class, object, 'e'))
          AND NOT EXISTS (SELECT FROM pg_type t WHERE class = 'pg_type'::regclass AND object IN (t.oid, t.typarray)
            AND (typtype = 'e' OR EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (class, t.oid, 'e')))))
    END AS objection
FROM policy
