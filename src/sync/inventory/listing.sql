-- Those of users' objects whose OIDs are in $2, each as JSON. $1 begins the comment on a type of ours.
-- It runs on both servers, and locks none of them.
--
-- An object's stamp changes with its definition, and sometimes for less. Its needs are whole objects:
-- an array's element, a row type's table, a member's extension.
WITH RECURSIVE schema AS (
    SELECT * FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema$|freshgate$|(unpublish_)?freshgate_[0-9a-f]{12}$)'
), object (kind, classid, oid, namespace, name, detail, owner, acl, stamp, facts) AS (
    SELECT 'database', tableoid, oid, 0::oid, ''::name, '', datdba, coalesce(datacl, acldefault('d', datdba)), '', '{}'::jsonb
    FROM pg_database WHERE datname = current_database()
    UNION ALL
    SELECT 'schema', 'pg_namespace'::regclass, oid, 0, nspname, '', nspowner, coalesce(nspacl, acldefault('n', nspowner)), '', '{}'
    FROM schema
    UNION ALL
    SELECT 'extension', tableoid, oid, 0, extname, '', NULL, NULL, extversion,
        jsonb_build_object('members', ARRAY(SELECT nspname FROM pg_namespace n WHERE n.oid = extnamespace))
    FROM pg_extension WHERE oid >= 16384
    UNION ALL
    SELECT 'collation', tableoid, oid, collnamespace, collname, '', NULL, NULL,
        (to_jsonb(l) - '{oid, collname, collnamespace, collowner, collversion}'::text[])::text, '{}'
    FROM pg_collation l WHERE oid >= 16384
    UNION ALL
    SELECT 'type', t.tableoid, t.oid, typnamespace, typname, '', typowner, NULL,
        concat(typtype, t.oid, ' ', typnotnull, members, (SELECT sum(xmin::text::int8) FROM pg_constraint WHERE contypid = t.oid)),
        jsonb_build_object('members', members, 'is_marked', obj_description(t.oid, 'pg_type') LIKE $1::text || '%',
            'is_not_null', typnotnull,
            'checks', ARRAY(SELECT oid::int8 FROM pg_constraint WHERE contypid = t.oid AND contype = 'c'))
    FROM pg_type t, LATERAL (SELECT ARRAY(SELECT name FROM (
        SELECT enumlabel::text, enumsortorder FROM pg_enum WHERE enumtypid = t.oid
        UNION ALL
        SELECT attname || ' ' || format_type(atttypid, atttypmod), attnum FROM pg_attribute
        WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped) m (name, place) ORDER BY place)) m (members)
    WHERE t.oid >= 16384
      AND (typtype IN ('e', 'd', 'r') OR typtype = 'c' AND (SELECT relkind FROM pg_class WHERE oid = typrelid) = 'c')
    UNION ALL
    SELECT 'text search dictionary', tableoid, oid, dictnamespace, dictname, '', dictowner, NULL, concat(oid, dictinitoption), '{}'
    FROM pg_ts_dict WHERE oid >= 16384
    UNION ALL
    SELECT 'text search configuration', tableoid, oid, cfgnamespace, cfgname, '', cfgowner, NULL,
        (SELECT concat(count(*), ' ', sum(xmin::text::int8)) FROM pg_ts_config_map WHERE mapcfg = c.oid), '{}'
    FROM pg_ts_config c WHERE oid >= 16384
    UNION ALL
    SELECT CASE prokind WHEN 'a' THEN 'aggregate' WHEN 'p' THEN 'procedure' ELSE 'function' END,
        p.tableoid, p.oid, pronamespace, proname,
        CASE WHEN prokind = 'a' AND pronargs = 0 THEN '(*)' ELSE '(' || oidvectortypes(proargtypes) || ')' END,
        proowner, coalesce(proacl, acldefault('f', proowner)), concat(p.oid, '/', p.xmin),
        jsonb_build_object('code', jsonb_build_object(
            'xmin', p.xmin::text,
            'is_immutable', provolatile = 'i',
            'is_volatile', provolatile = 'v',
            'language', lanname,
            'body', CASE WHEN prosqlbody IS NULL THEN prosrc END,
            'has_own_path', prosqlbody IS NOT NULL OR EXISTS (SELECT FROM unnest(proconfig) s WHERE s LIKE 'search\_path=%'),
            'serves_tables', EXISTS (
                SELECT FROM (SELECT p.tableoid, p.oid UNION ALL
                    SELECT classid, objid FROM pg_depend
                    WHERE (refclassid, refobjid, classid) = (p.tableoid, p.oid, 'pg_operator'::regclass)) way (catalog, oid)
                JOIN pg_depend ON (refclassid, refobjid) = (way.catalog, way.oid)
                WHERE classid = ANY ('{pg_class, pg_attrdef, pg_constraint}'::regclass[])),
            'reads_tables', provolatile <> 'v' AND prosqlbody::text ~ ' :relid [1-9]',
            'calls', ARRAY(
                SELECT called.proname FROM (
                    SELECT id[1]::oid FROM regexp_matches(
                        CASE WHEN p.provolatile <> 'v' THEN concat(p.proargdefaults, p.prosqlbody) END, ' :(?:op)?funcid (\d+)', 'g') id
                    UNION SELECT unnest(ARRAY[aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn, aggmfinalfn])
                    FROM pg_aggregate WHERE aggfnoid = p.oid) ids (oid) JOIN pg_proc called USING (oid))))
    FROM pg_proc p JOIN pg_language l ON l.oid = prolang WHERE p.oid >= 16384
    UNION ALL
    SELECT 'operator', tableoid, oid, oprnamespace, oprname,
        format('(%s, %s)', CASE oprleft WHEN 0 THEN 'NONE' ELSE format_type(oprleft, NULL) END, format_type(oprright, NULL)),
        oprowner, NULL, concat(oid, oprcode::oid, oprrest, oprjoin),
        jsonb_build_object('code', jsonb_build_object('calls', ARRAY(SELECT proname FROM pg_proc p WHERE p.oid = oprcode)))
    FROM pg_operator WHERE oid >= 16384 AND oprcode <> 0
    UNION ALL
    SELECT 'cast', tableoid, oid, 0, '', format('(%s AS %s)', format_type(castsource, NULL), format_type(casttarget, NULL)),
        NULL, NULL, oid::text,
        jsonb_build_object('code', jsonb_build_object(
            'calls', ARRAY(SELECT proname FROM pg_proc p WHERE p.oid = castfunc),
            'is_immutable', coalesce((SELECT provolatile = 'i' FROM pg_proc p WHERE p.oid = castfunc), true),
            'serves_tables', EXISTS (SELECT FROM pg_type WHERE oid IN (castsource, casttarget) AND typcategory = 'S')))
    FROM pg_cast WHERE oid >= 16384
    UNION ALL
    SELECT CASE relkind WHEN 'v' THEN 'view' WHEN 'm' THEN 'materialized view' ELSE 'table' END,
        c.tableoid, c.oid, relnamespace, relname, '', relowner, coalesce(relacl, acldefault('r', relowner)),
        CASE relkind
            WHEN 'v' THEN concat(rule.oid, '/', rule.xmin, reloptions, columns)
            WHEN 'm' THEN types::text || columns::text
            ELSE concat(relrowsecurity, relforcerowsecurity, (SELECT string_agg(concat(p.oid, '/', p.xmin), ' ' ORDER BY p.oid)
                FROM pg_policy p WHERE polrelid = c.oid)) END,
        jsonb_build_object(
            'members', columns,
            'parents', ARRAY(SELECT inhparent::int8 FROM pg_inherits WHERE inhrelid = c.oid),
            'policies', ARRAY(SELECT polname FROM pg_policy WHERE polrelid = c.oid),
            'policy_roles', ARRAY(SELECT DISTINCT pg_get_userbyid(r) FROM pg_policy, unnest(polroles) r WHERE polrelid = c.oid AND r <> 0),
            'has_row_security', relrowsecurity,
            'forces_row_security', relforcerowsecurity,
            'is_marked', relkind = 'v' AND columns = '{}' AND obj_description(c.oid, 'pg_class') LIKE 'Freshgate does not copy %',
            -- Every REFRESH updates the row in pg_class.
            'contents', CASE WHEN relkind = 'm' THEN CASE WHEN relispopulated THEN concat(c.oid, '/', c.xmin) ELSE '' END
                || (SELECT concat(' ', sum(indexrelid::int8)) FROM pg_index WHERE indrelid = c.oid) END,
            'is_populated', relispopulated,
            'copied_contents', (SELECT obj_description(r.oid, 'pg_class')
                FROM pg_depend JOIN pg_class r ON (refclassid, refobjid) = (r.tableoid, r.oid)
                WHERE c.relkind = 'm' AND (classid, objid) = (rule.tableoid, rule.oid) AND r.relname LIKE 'sync\_rows\_%' LIMIT 1))
    FROM pg_class c LEFT JOIN pg_rewrite rule ON ev_class = c.oid AND rulename = '_RETURN', LATERAL (
        SELECT coalesce(array_agg(attname ORDER BY attnum), '{}'),
            coalesce(array_agg(concat(atttypid, '/', atttypmod, '/', attcollation) ORDER BY attnum) FILTER (WHERE relkind = 'm'), '{}')
        FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) a (columns, types)
    WHERE c.oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm')
), listed AS MATERIALIZED (
    SELECT o.*, coalesce(nspname, '') AS schema FROM object o LEFT JOIN schema ON schema.oid = namespace
    WHERE o.oid = ANY ($2::oid[]) AND (namespace = 0 OR nspname IS NOT NULL) AND NOT EXISTS (
        SELECT FROM pg_depend d WHERE (d.classid, objid, objsubid) = (o.classid, o.oid, 0) AND deptype IN ('e', 'i') OFFSET 0)
), edge AS MATERIALIZED (
    SELECT o.classid, o.oid, refclassid, refobjid, refobjsubid FROM listed o, LATERAL (
        SELECT o.classid, o.oid WHERE kind <> 'table'
        UNION ALL SELECT tableoid, oid FROM pg_rewrite WHERE kind LIKE '%view' AND ev_class = o.oid AND rulename = '_RETURN'
        UNION ALL SELECT tableoid, oid FROM pg_policy WHERE kind = 'table' AND polrelid = o.oid
        UNION ALL SELECT 'pg_class'::regclass, typrelid FROM pg_type WHERE kind = 'type' AND oid = o.oid AND typrelid <> 0
    ) part (classid, oid), LATERAL (
        SELECT * FROM pg_depend d WHERE (d.classid, objid) = (part.classid, part.oid) OFFSET 0) d
    WHERE deptype = 'n' AND refobjid >= 16384 AND refclassid <> 'pg_namespace'::regclass
), climb (refclassid, refobjid, classid, oid, height) AS (
    SELECT DISTINCT refclassid, refobjid, refclassid, refobjid, 0 FROM edge
    UNION ALL
    SELECT climb.refclassid, climb.refobjid, d.refclassid, d.refobjid, height + 1 FROM climb, LATERAL (
        SELECT * FROM pg_depend d WHERE (d.classid, objid, objsubid) = (climb.classid, climb.oid, 0)
          AND (deptype IN ('e', 'i') OR deptype = 'a' AND d.classid = 'pg_constraint'::regclass)
        ORDER BY deptype = 'e' DESC LIMIT 1) d
    WHERE height < 10
), whole AS (
    SELECT DISTINCT ON (refclassid, refobjid) * FROM climb ORDER BY refclassid, refobjid, height DESC
), need AS (
    SELECT e.classid, e.oid, jsonb_agg(DISTINCT jsonb_build_array(w.classid::int8, w.oid::int8, coalesce(
        (SELECT concat(attnum, attname) FROM pg_attribute WHERE (attrelid, attnum) = (refobjid, refobjsubid) AND attnum > 0), ''),
        (SELECT type || ' ' || identity FROM pg_identify_object(w.classid, w.oid, 0))
    )) AS uses,
    jsonb_agg(DISTINCT coalesce(
        (SELECT jsonb_build_array(true, oprnamespace::regnamespace, oprname) FROM pg_operator x WHERE (x.tableoid, x.oid) = (refclassid, refobjid)),
        (SELECT jsonb_build_array(false, pronamespace::regnamespace, proname) FROM pg_proc x WHERE (x.tableoid, x.oid) = (refclassid, refobjid)),
        '[false, "", ""]'
    )) FILTER (WHERE refclassid IN ('pg_operator'::regclass, 'pg_proc'::regclass)) AS bindings
    FROM edge e JOIN whole w USING (refclassid, refobjid)
    GROUP BY 1, 2
)
SELECT jsonb_strip_nulls(facts) || jsonb_build_object(
    'key', jsonb_build_object('kind', kind, 'name', jsonb_build_object('schema', schema, 'name', name), 'detail', coalesce(detail, '')),
    'address', jsonb_build_array(classid::int8, oid::int8),
    'stamp', stamp,
    -- No dependency leads to what PostgreSQL has built in.
    'builtins', ARRAY(
        SELECT DISTINCT CASE found[1] WHEN 'funcid' THEN (SELECT proname FROM pg_proc WHERE oid = found[2]::oid)
            ELSE (SELECT relname FROM pg_class WHERE oid = found[2]::oid) END
        FROM (
            SELECT ev_action::text FROM pg_rewrite WHERE kind LIKE '%view' AND ev_class = o.oid
            UNION ALL SELECT prosqlbody::text FROM pg_proc WHERE kind = 'function' AND oid = o.oid) trees (tree),
            regexp_matches(tree, ' :(funcid|relid) ([1-9]\d{0,4}) ', 'g') found
        WHERE found[2]::int < 16384),
    'uses', coalesce(uses, '[]'),
    'bindings', coalesce(bindings, '[]'),
    'rights', jsonb_build_object(
        'owner', pg_get_userbyid(owner),
        'grants', ARRAY(
            SELECT jsonb_build_object('role', CASE grantee WHEN 0 THEN 'public' ELSE pg_get_userbyid(grantee) END,
                'privilege', privilege_type, 'column', attname, 'is_grantable', bool_or(is_grantable))
            FROM (
                SELECT NULL::name, acl
                UNION ALL SELECT attname, attacl FROM pg_attribute
                WHERE classid = 'pg_class'::regclass AND attrelid = o.oid AND attacl IS NOT NULL AND NOT attisdropped
            ) acls (attname, acl), aclexplode(nullif(acl, '{}')) GROUP BY grantee, privilege_type, attname),
        'comments', (
            SELECT coalesce(jsonb_object_agg(coalesce(attname, ''), description), '{}') FROM pg_description
            LEFT JOIN pg_attribute ON objsubid > 0 AND (attrelid, attnum) = (objoid, objsubid)
            WHERE (classoid, objoid) = (classid, o.oid) AND kind NOT IN ('type', 'extension', 'collation'))),
    'may_alter', coalesce(pg_has_role(owner, 'USAGE'), true))
FROM listed o LEFT JOIN need USING (classid, oid)
