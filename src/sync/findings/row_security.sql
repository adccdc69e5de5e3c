-- The tables with the schemas $1 and the names $2, each with the policies that apply to reading.
SELECT nspname, relname, relrowsecurity, relforcerowsecurity, pg_get_userbyid(relowner), to_jsonb(ARRAY(
    SELECT jsonb_build_object(
        'name', polname,
        'is_permissive', polpermissive,
        'roles', ARRAY(SELECT CASE role WHEN 0 THEN 'public' ELSE pg_get_userbyid(role) END FROM unnest(polroles) role),
        'condition', pg_get_expr(polqual, polrelid),
        -- A server that reads a condition back nests AND otherwise, and moves casts into arrays.
        'outline', replace(replace(pg_get_expr(polqual, polrelid, true), '::text[]', ''), '::text', ''),
        'needs', ARRAY(
            SELECT DISTINCT pg_describe_object(refclassid, refobjid, 0) FROM pg_depend
            WHERE (classid, objid) = ('pg_policy'::regclass, p.oid) AND refobjid <> c.oid
              AND refclassid IN ('pg_proc'::regclass, 'pg_class'::regclass)))
    FROM pg_policy p WHERE polrelid = c.oid AND polcmd IN ('r', '*') AND polqual IS NOT NULL
    ORDER BY polname))
FROM unnest($1::name[], $2::name[]) wanted (nspname, relname)
JOIN pg_namespace n USING (nspname)
JOIN pg_class c USING (relname)
WHERE relnamespace = n.oid
