-- These keep the triggers out of dumps of the source.

-- Our schema and what is in it, as far as their privileges have ever been changed.
CREATE OR REPLACE FUNCTION {name}.privileges() RETURNS TABLE (classid oid, objid oid, acl aclitem[], built_in aclitem[])
LANGUAGE sql AS $$
    SELECT tableoid, oid, nspacl, acldefault('n', nspowner) FROM pg_namespace WHERE nspname = '{name}' AND nspacl IS NOT NULL
    UNION ALL
    SELECT d.classid, d.objid, coalesce(proacl, typacl), coalesce(acldefault('f', proowner), acldefault('T', typowner))
    FROM pg_namespace n JOIN pg_depend d ON (refclassid, refobjid) = (n.tableoid, n.oid)
    LEFT JOIN pg_proc p ON (p.tableoid, p.oid) = (d.classid, d.objid)
    LEFT JOIN pg_type t ON (t.tableoid, t.oid) = (d.classid, d.objid)
    WHERE nspname = '{name}' AND coalesce(proacl, typacl) IS NOT NULL
$$;

-- A dump would have any other privileges than the built-in ones, without their objects. Those let
-- anyone call a function, but only the two of the triggers run with our rights, and cannot be called.
CREATE OR REPLACE FUNCTION {name}.reset_privileges() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    command text;
BEGIN
    IF current_setting('{name}.is_resetting', true) = 'on' THEN
        RETURN;
    END IF;
    PERFORM set_config('{name}.is_resetting', 'on', true);
    FOR command IN
        SELECT format(step.command, type, identity, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM {name}.privileges(), pg_identify_object(classid, objid, 0),
            LATERAL (VALUES (1, 'REVOKE ALL ON %s %s FROM %s CASCADE', acl), (2, 'GRANT ALL ON %s %s TO %s', built_in)) step (place, command, acl),
            aclexplode(nullif(step.acl, '{}'))
        WHERE NOT (privileges.acl @> built_in AND privileges.acl <@ built_in) ORDER BY place
    LOOP
        EXECUTE command;
    END LOOP;
    FOR command IN
        SELECT DISTINCT format('ALTER DEFAULT PRIVILEGES FOR ROLE %s IN SCHEMA {name} REVOKE ALL ON %s FROM %s', defaclrole::regrole,
            CASE defaclobjtype WHEN 'r' THEN 'TABLES' WHEN 'S' THEN 'SEQUENCES' WHEN 'f' THEN 'FUNCTIONS' ELSE 'TYPES' END,
            CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM pg_default_acl, aclexplode(defaclacl) WHERE defaclnamespace = to_regnamespace('{name}')
    LOOP
        EXECUTE command;
    END LOOP;
    PERFORM set_config('{name}.is_resetting', '', true);
END $$;

CREATE OR REPLACE FUNCTION {name}.hide(hidden boolean) RETURNS void LANGUAGE plpgsql AS $hide$
BEGIN
    IF to_regclass('information_schema.{name}_notices') IS NOT NULL THEN
{hide};
        -- They would be dumped, as differences from the privileges that a member had when it joined.
        DELETE FROM pg_init_privs WHERE (classoid, objoid) IN (SELECT classid, objid FROM {name}.privileges());
        DELETE FROM pg_shdepend WHERE deptype = 'i' AND (classid, objid) IN (SELECT classid, objid FROM {name}.privileges())
            AND dbid = (SELECT oid FROM pg_database WHERE datname = current_database());
    END IF;
END $hide$;
