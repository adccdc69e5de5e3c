-- Default privileges may have granted something.
DO $$
DECLARE
    notices regclass := {notices};
    role text;
BEGIN
    FOR role IN SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
        FROM pg_class, aclexplode(relacl) WHERE oid = notices AND grantee <> relowner
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s CASCADE', notices, role);
    END LOOP;
    PERFORM {name}.reset_privileges();
END $$;

-- A trigger that exists is not touched: Freshgate would take that for a break in the notices.
DO $$
DECLARE
    suffix text;
    definition text;
BEGIN
    FOR suffix, definition IN VALUES
        ('start', 'ddl_command_start WHEN TAG IN (''ALTER TABLE'') EXECUTE FUNCTION {name}.on_ddl()'),
        ('end', 'ddl_command_end EXECUTE FUNCTION {name}.on_ddl()'),
        ('drop', 'sql_drop EXECUTE FUNCTION {name}.on_ddl()'),
        ('rewrite', 'table_rewrite EXECUTE FUNCTION {name}.on_ddl()'),
        ('before', 'ddl_command_start WHEN TAG IN (''ALTER TABLE'', ''DROP SCHEMA'', ''DROP FUNCTION'', ''DROP OWNED'',
            ''DROP PUBLICATION'', ''ALTER PUBLICATION'') EXECUTE FUNCTION {name}.before_ddl()')
    LOOP
        IF NOT EXISTS (SELECT FROM pg_event_trigger WHERE evtname = '{name}_' || suffix) THEN
            EXECUTE format('CREATE EVENT TRIGGER {name}_%s ON %s', suffix, definition);
        END IF;
        IF NOT EXISTS (SELECT FROM pg_event_trigger WHERE evtname = '{name}_' || suffix AND evtenabled = 'A') THEN
            EXECUTE format('ALTER EVENT TRIGGER {name}_%s ENABLE ALWAYS', suffix);
        END IF;
    END LOOP;
    COMMENT ON EVENT TRIGGER {name}_before IS '{revision}';
    PERFORM {name}.hide(true);
END $$;
