-- The source's roles own their objects on the target too. An owner could put a trigger or an index on a
-- table, or change a function that one calls, and so run code as the role that writes the rows. This
-- leaves DDL on what we follow to superusers.
CREATE OR REPLACE FUNCTION freshgate.sync_protect() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    touched text;
BEGIN
    IF to_regclass('freshgate.sync_objects') IS NULL OR (SELECT rolsuper FROM pg_roles WHERE rolname = session_user) THEN
        RETURN;
    ELSIF tg_event = 'sql_drop' THEN
        SELECT object_identity INTO touched FROM pg_event_trigger_dropped_objects() d
        WHERE EXISTS (SELECT FROM freshgate.sync_objects WHERE (catalog, target) = (classid, objid))
           OR EXISTS (SELECT FROM freshgate.sync_objects WHERE catalog = 'pg_class'::regclass
                AND target = CASE object_type WHEN 'policy' THEN to_regclass(format('%I.%I', address_names[1], address_names[2])) END);
    ELSE
        SELECT object_identity INTO touched FROM pg_event_trigger_ddl_commands() c
        WHERE schema_name IS DISTINCT FROM 'pg_temp' AND command_tag <> 'REFRESH MATERIALIZED VIEW' AND (
            -- The object itself, or the table or type that it is a part of.
            EXISTS (SELECT FROM freshgate.sync_objects WHERE (catalog, target) IN (
                VALUES (c.classid, c.objid) UNION ALL SELECT refclassid, refobjid FROM pg_depend d
                WHERE (d.classid, d.objid) = (c.classid, c.objid) AND deptype IN ('a', 'i')))
            -- A namesake, which a body that we have checked might come to call.
            OR EXISTS (SELECT FROM (
                SELECT proname FROM pg_proc p WHERE (p.tableoid, p.oid) = (classid, objid)
                UNION ALL SELECT oprname FROM pg_operator o WHERE (o.tableoid, o.oid) = (classid, objid)) new (name)
                WHERE EXISTS (SELECT FROM freshgate.sync_objects o WHERE o.name = new.name AND catalog = classid)
                   OR 1 < (SELECT count(*) FROM pg_proc WHERE proname = new.name) + (SELECT count(*) FROM pg_operator WHERE oprname = new.name))
            OR classid = 'pg_cast'::regclass);
    END IF;
    IF FOUND THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('cannot change %s here: Freshgate keeps this schema in step with the source', touched),
            HINT = 'Run the statement on the source, or as a superuser of the target.';
    END IF;
END $$;

DO $$ BEGIN
    IF NOT EXISTS (SELECT FROM pg_event_trigger WHERE evtname = 'freshgate_protect_end') THEN
        CREATE EVENT TRIGGER freshgate_protect_end ON ddl_command_end EXECUTE FUNCTION freshgate.sync_protect();
        CREATE EVENT TRIGGER freshgate_protect_drop ON sql_drop EXECUTE FUNCTION freshgate.sync_protect();
    END IF;
END $$
