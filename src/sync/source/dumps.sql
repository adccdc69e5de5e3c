DROP SCHEMA IF EXISTS unpublish_{name} CASCADE;
CREATE SCHEMA unpublish_{name};
COMMENT ON SCHEMA unpublish_{name} IS 'When a dump is restored, this empties its copy of the publication {name}.';

CREATE FUNCTION unpublish_{name}.unpublish() RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tables text := (SELECT string_agg('ONLY ' || prrelid::regclass, ', ')
        FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE pubname = '{name}');
BEGIN
    -- The original has Freshgate's slot.
    IF tables IS NULL OR EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = '{name}' AND database = current_database()) THEN
        RETURN false;
    END IF;
    EXECUTE 'ALTER PUBLICATION {name} DROP TABLE ' || tables;
    -- Its records name tables by the original's OIDs.
    COMMENT ON PUBLICATION {name} IS NULL;
    RETURN true;
EXCEPTION WHEN OTHERS THEN
    RETURN false;
END $$;

CREATE MATERIALIZED VIEW unpublish_{name}.on_restore AS SELECT unpublish_{name}.unpublish() AS unpublished;

ALTER SCHEMA unpublish_{name} OWNER TO {owner};
ALTER FUNCTION unpublish_{name}.unpublish() OWNER TO {owner};
ALTER MATERIALIZED VIEW unpublish_{name}.on_restore OWNER TO {owner};
