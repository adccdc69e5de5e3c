-- Tells Freshgate of schema changes, in commit order. Each notice is a row that is inserted into a
-- published table and deleted at once. Only these triggers can write there, where any role could
-- forge a logical message.

-- PL/pgSQL keeps its plans for the session, and planning this takes far longer than running it.
CREATE OR REPLACE FUNCTION {name}.shapes(oid[], boolean) RETURNS TABLE (oid oid, shape jsonb) LANGUAGE plpgsql AS $shapes$
#variable_conflict use_column
BEGIN RETURN QUERY
{shapes};
END $shapes$;

DO $where$ BEGIN EXECUTE format($tell$
CREATE OR REPLACE FUNCTION {name}.tell(relation oid, kind text, facts jsonb DEFAULT '{}') RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    place tid;
BEGIN
    facts := facts || jsonb_build_object('kind', kind, 'at', clock_timestamp()::text);
    INSERT INTO %1$s VALUES (relation, encode(convert_to(facts::text, 'UTF8'), 'hex')) RETURNING ctid INTO place;
    DELETE FROM %1$s WHERE ctid = place;
END $$
$tell$, {notices}::regclass); END $where$;

CREATE OR REPLACE FUNCTION {name}.membership(oid) RETURNS oid LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT oid FROM pg_publication_rel
        WHERE prrelid = $1 AND prpubid = (SELECT oid FROM pg_publication WHERE pubname = '{name}'));
END $$;

-- The relations that this transaction has locked: at all, or against other DDL.
CREATE OR REPLACE FUNCTION {name}.locked(strongly boolean) RETURNS oid[] LANGUAGE sql AS $$
    SELECT ARRAY(SELECT DISTINCT relation FROM pg_locks
        WHERE pid = pg_backend_pid() AND locktype = 'relation' AND relation >= 16384
          AND (NOT strongly OR mode NOT IN ('AccessShareLock', 'RowShareLock', 'RowExclusiveLock', 'SIReadLock')))
$$;

-- Sends the new shapes of tables that no other transaction can be altering, parents first.
CREATE OR REPLACE FUNCTION {name}.tell_shapes(tables oid[], indexed boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    watched oid[] := ARRAY(SELECT oid FROM pg_class
        WHERE oid = ANY (tables) AND (relkind = 'p' OR {name}.membership(oid) IS NOT NULL));
    doubtful oid[] := '{}';
    altered record;
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        -- This transaction's snapshot may lack what others have done to the catalog since.
        doubtful := ARRAY(SELECT t FROM unnest(tables) t WHERE t <> ALL (watched)
            OR EXISTS (SELECT FROM pg_class WHERE oid = t AND xmax <> 0)
            OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = t AND xmax <> 0)
            OR EXISTS (SELECT FROM pg_index WHERE indrelid = t AND xmax <> 0));
        PERFORM {name}.tell(t, 'unknown') FROM unnest(doubtful) t;
    END IF;
    IF watched = '{}' THEN
        RETURN;
    END IF;
    FOR altered IN
        SELECT s.* FROM {name}.shapes(watched, true) s WHERE s.oid <> ALL (doubtful)
        ORDER BY (WITH RECURSIVE up (oid) AS (
            VALUES (s.oid) UNION SELECT inhparent FROM up JOIN pg_inherits ON inhrelid = up.oid) SELECT count(*) FROM up)
    LOOP
        PERFORM {name}.tell(altered.oid, 'altered', jsonb_build_object(
            'shape', altered.shape,
            'indexed', indexed,
            'membership', {name}.membership(altered.oid)::int8,
            -- What existing rows read in a column that was added with a constant default. Only its
            -- partitions know that for a partitioned table.
            'fill', (
                WITH RECURSIVE down (oid) AS (
                    VALUES (altered.oid) UNION SELECT inhrelid FROM down JOIN pg_inherits ON inhparent = down.oid
                    WHERE altered.shape ->> 'kind' = 'p')
                SELECT coalesce(jsonb_object_agg(attname, array_to_string(attmissingval, '')), '{}')
                FROM pg_attribute WHERE attrelid = ANY (ARRAY(TABLE down)) AND attnum > 0 AND atthasmissing AND NOT attisdropped)));
    END LOOP;
    PERFORM {name}.keep_identity(t) FROM unnest(watched) t WHERE {name}.membership(t) IS NOT NULL;
END $$;

-- Tells the tables that use these types, or lie in these schemas. They are not locked, so only that
-- part of their shapes counts.
CREATE OR REPLACE FUNCTION {name}.tell_users(types oid[], schemas oid[]) RETURNS void LANGUAGE sql AS $$
    WITH RECURSIVE altered (oid) AS (
        SELECT unnest(types) UNION SELECT oid FROM pg_type WHERE typnamespace = ANY (schemas)
    ), built (oid) AS (
        TABLE altered
        UNION
        SELECT outer_type.oid FROM built, LATERAL (
            SELECT CASE WHEN d.classid = 'pg_type'::regclass THEN d.objid ELSE c.reltype END
            FROM pg_depend d LEFT JOIN pg_class c ON d.classid = 'pg_class'::regclass AND c.oid = d.objid
            WHERE d.refclassid = 'pg_type'::regclass AND d.refobjid = built.oid
              AND d.classid IN ('pg_type'::regclass, 'pg_class'::regclass)
        ) outer_type (oid)
    )
    SELECT count({name}.tell(s.oid, 'surroundings', jsonb_build_object(
        'shape', s.shape,
        'types', ARRAY(SELECT oid::int8 FROM altered WHERE oid::int8 IN (SELECT (jsonb_array_elements(s.shape -> 'types') -> 'oid')::int8)),
        'moved', EXISTS (SELECT FROM pg_class WHERE oid = s.oid AND relnamespace = ANY (schemas)))))
    FROM {name}.shapes(ARRAY(
        SELECT typrelid FROM built JOIN pg_type USING (oid) JOIN pg_class c ON c.oid = typrelid
        WHERE relkind = 'p' OR {name}.membership(typrelid) IS NOT NULL), false) s
$$;

-- The row types of those relations that a column or another type is built from.
CREATE OR REPLACE FUNCTION {name}.row_types(relations oid[]) RETURNS oid[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT array_agg(t.oid) FROM pg_class c JOIN pg_type t ON t.oid = reltype
        WHERE c.oid = ANY (relations) AND EXISTS (SELECT FROM pg_depend
            WHERE refclassid = 'pg_type'::regclass AND refobjid IN (t.oid, t.typarray) AND deptype = 'n'));
END $$;

CREATE OR REPLACE FUNCTION {name}.after_command(tag text, kin oid[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    is_snapshot_old boolean := current_setting('transaction_isolation') <> 'read committed';
    relations oid[];
    types oid[];
    schemas oid[];
    tables oid[];
    affected oid[];
    named record;
BEGIN
    SELECT array_agg(objid) FILTER (WHERE classid = 'pg_class'::regclass),
        array_agg(objid) FILTER (WHERE classid = 'pg_type'::regclass AND tag LIKE 'ALTER%'),
        array_agg(objid) FILTER (WHERE classid = 'pg_namespace'::regclass AND tag LIKE 'ALTER%')
    INTO relations, types, schemas FROM pg_event_trigger_ddl_commands() WHERE schema_name IS DISTINCT FROM 'pg_temp';
    IF tag LIKE 'ALTER%' THEN
        types := types || {name}.row_types(relations);
    END IF;
    IF types <> '{}' OR schemas <> '{}' THEN
        PERFORM {name}.tell_users(types, schemas);
    END IF;
    -- Altering an index does not lock its table, and changes nothing that we follow.
    tables := ARRAY(SELECT oid FROM pg_class WHERE relkind IN ('r', 'p', 'f') AND oid = ANY (relations
        || ARRAY(SELECT indrelid FROM pg_index WHERE indexrelid = ANY (relations) AND tag = 'CREATE INDEX')));
    IF tables = '{}' AND types IS NULL AND schemas IS NULL AND NOT is_snapshot_old THEN
        RETURN;
    END IF;
    IF tag = 'CREATE INDEX' THEN
        -- CONCURRENTLY has let go of the table by now.
        FOR named IN SELECT t::regclass FROM unnest(tables) t WHERE {name}.membership(t) IS NOT NULL LOOP
            EXECUTE format('LOCK TABLE ONLY %s IN ACCESS SHARE MODE', named.t);
        END LOOP;
    END IF;
    affected := tables;
    IF is_snapshot_old AND EXISTS (SELECT FROM unnest(relations || tables) r
        WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = r AND xmax = 0 AND NOT relhassubclass))
        OR EXISTS (SELECT FROM pg_class WHERE oid = ANY (relations) AND relkind = 'c')
    THEN
        -- An old snapshot may not show the table or its children. A composite type has tables OF it.
        affected := affected || {name}.locked(true);
    ELSIF EXISTS (SELECT FROM pg_class WHERE oid = ANY (tables) AND relhassubclass) THEN
        -- A change to a parent reaches the children that it has locked, also one that it has detached.
        affected := affected || ARRAY(
            WITH RECURSIVE down (oid) AS (
                SELECT unnest(tables) UNION SELECT inhrelid FROM down JOIN pg_inherits ON inhparent = down.oid)
            SELECT unnest({name}.locked(true))
            INTERSECT (TABLE down UNION SELECT unnest(coalesce(kin, {name}.locked(true)))));
    END IF;
    PERFORM {name}.tell_shapes(ARRAY(SELECT DISTINCT unnest(affected)), tag = 'CREATE INDEX');

    PERFORM {name}.tell(parent.oid, 'kin', jsonb_build_object('child', t::int8, 'created', tag <> 'ALTER TABLE',
        'is_child', EXISTS (SELECT FROM pg_inherits WHERE inhrelid = t AND inhparent = parent.oid)))
    FROM unnest(tables) t, LATERAL (
        SELECT inhparent FROM pg_inherits WHERE inhrelid = t
        -- NO INHERIT leaves only a lock on the former parent.
        UNION SELECT oid FROM pg_class
        WHERE tag = 'ALTER TABLE' AND oid = ANY ({name}.locked(false)) AND oid <> t AND relkind = 'r' AND relhassubclass
    ) parent (oid);
    PERFORM {name}.tell(0, 'arrival', jsonb_build_object('oid', c.oid::int8, 'name', jsonb_build_object('schema', nspname, 'name', relname)))
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid = ANY (tables || ARRAY(SELECT oid FROM pg_class WHERE schemas IS NOT NULL AND relnamespace = ANY (schemas)))
      AND relkind IN ('r', 'p') AND {name}.membership(c.oid) IS NULL;
END $$;

CREATE OR REPLACE FUNCTION {name}.after_drop(tag text, kin oid[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    types oid[] := {name}.row_types(ARRAY(SELECT objid FROM pg_event_trigger_dropped_objects()
        WHERE classid = 'pg_class'::regclass AND objsubid > 0 AND tag NOT LIKE 'ALTER%'));
BEGIN
    IF types <> '{}' THEN
        PERFORM {name}.tell_users(types, NULL);
    END IF;
    PERFORM {name}.tell(objid, 'dropped', jsonb_build_object('named', original))
    FROM pg_event_trigger_dropped_objects() WHERE object_type = 'table' AND NOT is_temporary;
    PERFORM {name}.tell(c.oid, 'unpublished')
    FROM pg_event_trigger_dropped_objects() d, pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE object_type = 'publication relation' AND address_args = '{{name}}'
      AND nspname = address_names[1] AND relname = address_names[2];
    IF tag NOT LIKE 'ALTER%' AND EXISTS (SELECT FROM pg_event_trigger_dropped_objects()
        WHERE object_type IN ('table', 'foreign table', 'table column', 'index') AND NOT is_temporary)
    THEN
        PERFORM {name}.tell_shapes(ARRAY(
            SELECT unnest({name}.locked(true)) INTERSECT SELECT unnest(coalesce(kin, {name}.locked(true)))), false);
    END IF;
END $$;

-- That command has to be sent by itself, so a long script need not be searched for each of its statements.
CREATE OR REPLACE FUNCTION {name}.detaches_concurrently() RETURNS boolean LANGUAGE sql
RETURN octet_length(current_query()) < 10000 AND current_query() ~* '\mdetach\M.*\mconcurrently\M';

-- DETACH PARTITION CONCURRENTLY hides the partition in a first transaction, long before the command
-- ends, if it ever does. No partitioned table has the child 0, so this has their children looked at.
CREATE OR REPLACE FUNCTION {name}.before_detach() RETURNS void LANGUAGE sql AS $$
    SELECT count({name}.tell(partrelid, 'kin', '{"child": 0, "is_child": true, "created": true}'))
    FROM pg_partitioned_table JOIN pg_class c ON c.oid = partrelid
    WHERE strpos(lower(current_query()), lower(replace(relname, '"', '""'))) > 0
$$;

-- Whatever goes wrong in here, the application's DDL goes through.
CREATE OR REPLACE FUNCTION {name}.react(event text, tag text, is_nested boolean, kin oid[]) RETURNS void LANGUAGE plpgsql
SET lock_timeout = '500ms' SET client_min_messages = error
SET DateStyle = 'ISO, YMD' SET IntervalStyle = postgres SET TimeZone = UTC SET extra_float_digits = 3
SET bytea_output = hex SET lc_monetary = 'C' SET quote_all_identifiers = off SET standard_conforming_strings = on
AS $$
DECLARE
    suffix text;
BEGIN
    IF event = 'ddl_command_end' AND tag = current_setting('{name}.revealed_for', true) THEN
        PERFORM set_config('{name}.revealed_for', '', true), {name}.hide(true);
    END IF;
    IF event = 'ddl_command_end' AND tag !~ 'PUBLICATION|SUBSCRIPTION' THEN
        PERFORM {name}.tell(0, 'objects')
        WHERE EXISTS (SELECT FROM pg_event_trigger_ddl_commands() WHERE schema_name IS DISTINCT FROM 'pg_temp');
    ELSIF event = 'sql_drop' AND tag !~ 'PUBLICATION|SUBSCRIPTION' THEN
        PERFORM {name}.tell(0, 'objects')
        WHERE EXISTS (SELECT FROM pg_event_trigger_dropped_objects() WHERE original AND NOT is_temporary);
    END IF;
    IF event = 'table_rewrite' THEN
        -- Reason 2 is a default to be computed for each row, 4 a change of type. Whether that has a
        -- USING clause can be told only from the text, and only for a statement at the top level.
        -- Other rewrites change no value, but hide the default of a column that is added with them.
        PERFORM {name}.tell(pg_event_trigger_table_rewrite_oid(), 'rewriting', jsonb_build_object('by_cast',
            CASE pg_event_trigger_table_rewrite_reason() & 6
                WHEN 0 THEN true
                WHEN 4 THEN NOT is_nested AND coalesce(current_query() !~* 'using\M|extension\M', false)
                ELSE false END));
    ELSIF event = 'ddl_command_start' THEN
        IF {name}.detaches_concurrently() THEN
            PERFORM {name}.before_detach();
        END IF;
    ELSIF event = 'sql_drop' THEN
        PERFORM {name}.after_drop(tag, kin);
    ELSIF tag IN ('GRANT', 'REVOKE') THEN
        IF EXISTS (SELECT FROM pg_event_trigger_ddl_commands() WHERE object_type IN ('SCHEMA', 'FUNCTION', 'ROUTINE', 'TYPE')) THEN
            PERFORM {name}.reset_privileges();
        END IF;
    ELSIF tag = 'ALTER DEFAULT PRIVILEGES' THEN
        PERFORM {name}.reset_privileges();
    ELSIF tag IN ('CREATE PUBLICATION', 'ALTER PUBLICATION') THEN
        IF EXISTS (SELECT FROM pg_event_trigger_ddl_commands() WHERE object_identity IN ('{name}', '{name}_notices')) THEN
            -- Leaves a trace, by which Freshgate tells this from a REASSIGN OWNED.
            ALTER EVENT TRIGGER {name}_before ENABLE ALWAYS;
        ELSIF EXISTS (SELECT FROM pg_event_trigger_ddl_commands() WHERE object_identity !~ 'freshgate_[0-9a-f]{12}(_notices)?$') THEN
            PERFORM {name}.suit_publications(tag);
        END IF;
    ELSIF tag ~ '^(CREATE|ALTER|SELECT INTO|IMPORT)' THEN
        PERFORM {name}.after_command(tag, kin);
    END IF;
EXCEPTION WHEN OTHERS THEN
    BEGIN
        RAISE LOG 'Freshgate could not describe a schema change: %', SQLERRM;
        PERFORM {name}.tell(0, 'objects');
        PERFORM {name}.tell(t, 'unknown') FROM (
            SELECT unnest({name}.locked(true))
            UNION SELECT prrelid FROM pg_publication_rel
            WHERE tag !~ 'TABLE|INDEX' AND {name}.membership(prrelid) = oid) affected (t);
    EXCEPTION WHEN OTHERS THEN
        -- No notice can be written. Touching a trigger has Freshgate compare catalogs instead.
        FOREACH suffix IN ARRAY '{end, drop, rewrite, start}'::text[] LOOP
            BEGIN
                EXECUTE format('ALTER EVENT TRIGGER {name}_%s ENABLE ALWAYS', suffix);
                RETURN;
            EXCEPTION WHEN OTHERS THEN
                NULL;
            END;
        END LOOP;
    END;
END $$;

-- Being STABLE, this sees the catalog as it was before the command: whose index or partition was
-- dropped or detached. Where it cannot tell, `kin` is NULL, and all tables that the transaction has
-- locked are described, which would make a long migration crawl if it were the rule.
CREATE OR REPLACE FUNCTION {name}.on_ddl() RETURNS event_trigger LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET enable_material = off
AS $$
DECLARE
    stack text;
    kin oid[];
BEGIN
    GET DIAGNOSTICS stack = PG_CONTEXT;
    BEGIN
        IF tg_event = 'sql_drop' THEN
            SELECT CASE WHEN bool_and(c.oid IS NOT NULL AND (c.xmax <> 0 OR objsubid > 0))
                THEN array_agg(coalesce(indrelid, inhparent, c.oid)) END
            INTO kin FROM pg_event_trigger_dropped_objects() LEFT JOIN pg_class c ON c.oid = objid
            LEFT JOIN pg_index ON indexrelid = objid LEFT JOIN pg_inherits ON inhrelid = objid AND objsubid = 0
            WHERE classid = 'pg_class'::regclass;
        ELSIF tg_event = 'ddl_command_end' AND NOT {name}.detaches_concurrently() THEN
            kin := ARRAY(SELECT inhrelid FROM pg_event_trigger_ddl_commands() JOIN pg_inherits ON inhparent = objid
                WHERE classid = 'pg_class'::regclass);
        END IF;
    EXCEPTION WHEN OTHERS THEN
        NULL;
    END;
    PERFORM {name}.react(tg_event, tg_tag, stack ~ '\n', kin);
END $$;
