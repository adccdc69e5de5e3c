-- Roles, their memberships, and the settings that sessions of this database start with, each as JSON.
-- Here an object's stamp is its whole definition.
WITH object (kind, name, detail, address, stamp, facts) AS (
    SELECT 'role', rolname, ''::name, jsonb_build_array('pg_authid'::regclass::int8, oid::int8),
        concat_ws(' ',
            CASE WHEN rolcanlogin THEN 'LOGIN' ELSE 'NOLOGIN' END, CASE WHEN rolinherit THEN 'INHERIT' ELSE 'NOINHERIT' END,
            'CONNECTION LIMIT', rolconnlimit, 'VALID UNTIL', quote_literal(coalesce(rolvaliduntil, 'infinity'))),
        jsonb_build_object(
            'power', CASE WHEN rolsuper THEN 'superuser' WHEN rolcreaterole OR rolreplication THEN 'manager' END,
            'bypasses_row_security', rolsuper OR rolbypassrls,
            'may_alter', pg_has_role(oid, 'USAGE'))
    FROM pg_roles
    UNION ALL
    SELECT 'membership', granted.rolname, holder.rolname, '[0, 0]',
        format('INHERIT %s, SET %s', bool_or(inherits)::text, bool_or(may_set)::text),
        jsonb_build_object('is_plain', bool_or(inherits) = holder.rolinherit AND bool_or(may_set))
    FROM pg_auth_members m JOIN pg_roles granted ON granted.oid = roleid JOIN pg_roles holder ON holder.oid = member, LATERAL (
        SELECT coalesce((to_jsonb(m) -> 'inherit_option')::bool, holder.rolinherit), coalesce((to_jsonb(m) -> 'set_option')::bool, true)
    ) options (inherits, may_set)
    -- Since PostgreSQL 16, whoever creates a role gets a membership that gives none of its rights.
    WHERE inherits OR may_set
    GROUP BY granted.rolname, holder.rolname, holder.rolinherit
    UNION ALL
    -- What a role has in this database hides what it has in all.
    (SELECT DISTINCT ON (name, setrole) 'setting', name, CASE setrole WHEN 0 THEN '' ELSE pg_get_userbyid(setrole) END, '[0, 0]',
        substr(setting, strpos(setting, '=') + 1),
        jsonb_build_object('is_plain', coalesce((SELECT context = 'user' FROM pg_settings s WHERE lower(s.name) = n.name), name LIKE '%.%' OR name = 'role' AND setrole <> 0))
    FROM pg_db_role_setting, unnest(setconfig) setting, lower(split_part(setting, '=', 1)) n (name)
    WHERE setdatabase = (SELECT oid FROM pg_database WHERE datname = current_database()) OR setdatabase = 0 AND setrole <> 0
    ORDER BY name, setrole, setdatabase DESC)
)
SELECT jsonb_strip_nulls(facts) || jsonb_build_object(
    'key', jsonb_build_object('kind', kind, 'name', jsonb_build_object('schema', '', 'name', name), 'detail', detail),
    'address', address,
    'stamp', stamp)
FROM object
