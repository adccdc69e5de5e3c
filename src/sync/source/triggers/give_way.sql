-- These keep our publication, and the replica identities that we set, out of the application's way.

CREATE OR REPLACE FUNCTION {name}.publishers(oid) RETURNS TABLE (publication text, against_full text, filter_columns name[])
LANGUAGE plpgsql AS $publishers$
#variable_conflict use_column
BEGIN RETURN QUERY
{publishers};
END $publishers$;

CREATE OR REPLACE FUNCTION {name}.identities(oid) RETURNS TABLE (relation oid, given text, note text, former text, against_full text, is_needed boolean)
LANGUAGE plpgsql AS $identities$
#variable_conflict use_column
BEGIN RETURN QUERY SELECT relation, given, note, former, against_full, is_needed FROM (
{records}) records WHERE stands;
END $identities$;

CREATE OR REPLACE FUNCTION {name}.remember(target oid, given text, note text) RETURNS void LANGUAGE plpgsql
SET lock_timeout = '500ms' AS $remember$
BEGIN
    -- An old snapshot would write back old records.
    IF current_setting('transaction_isolation') = 'read committed' OR NOT EXISTS (
        SELECT FROM pg_description d JOIN pg_publication p ON (classoid, objoid) = (p.tableoid, p.oid)
        WHERE pubname = '{name}' AND d.xmax <> 0)
    THEN
{remember};
    END IF;
EXCEPTION WHEN OTHERS THEN
    RAISE LOG 'Freshgate could not record a replica identity: %', SQLERRM;
    -- This transaction can still undo it, as when it replaces a key.
    PERFORM set_config('{name}.note_of_' || target, coalesce(note, ''), true);
END $remember$;

-- Takes a table out of our publication, and gives it back its identity. Freshgate then tries to load
-- it again, and says why if it cannot.
CREATE OR REPLACE FUNCTION {name}.let_go(target oid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    identity text;
BEGIN
    IF {name}.membership(target) IS NOT NULL THEN
        PERFORM {name}.tell(target, 'unknown');
        EXECUTE format('ALTER PUBLICATION {name} DROP TABLE ONLY %s', target::regclass);
    END IF;
    BEGIN
        SELECT former INTO identity FROM {name}.identities(target)
        WHERE given = 'f' AND against_full IS NOT NULL OR NOT is_needed AND note <> 'unsure';
        IF FOUND THEN
            EXECUTE format('ALTER TABLE %s REPLICA IDENTITY %s', target::regclass, identity);
            PERFORM {name}.remember(target, NULL, NULL);
        END IF;
    EXCEPTION WHEN OTHERS THEN
        RAISE LOG 'Freshgate will put back a replica identity later: %', SQLERRM;
    END;
END $$;

-- Without an identity that suits its publications, a table refuses UPDATEs and DELETEs.
CREATE OR REPLACE FUNCTION {name}.keep_identity(target oid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    identity "char" := (SELECT relreplident FROM pg_class WHERE oid = target);
    has_key boolean := EXISTS (SELECT FROM pg_index WHERE indrelid = target AND indisprimary AND indimmediate AND indisvalid);
    has_index boolean := EXISTS (SELECT FROM pg_index WHERE indrelid = target AND indisreplident AND indisvalid);
    objectors text[];
BEGIN
    IF identity = 'd' AND has_key OR identity = 'i' AND has_index THEN
        RETURN;
    END IF;
    objectors := ARRAY(SELECT publication FROM {name}.publishers(target) WHERE against_full IS NOT NULL);
    IF identity <> 'f' AND objectors = '{}' THEN
        PERFORM {name}.remember(target, 'f', CASE identity WHEN 'd' THEN 'keyless' END);
        EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', target::regclass);
    ELSIF has_key AND (current_setting('{name}.note_of_' || target, true) = 'keyless'
        OR EXISTS (SELECT FROM {name}.identities(target) WHERE note = 'keyless' AND (NOT is_needed OR objectors <> '{}')))
    THEN
        PERFORM {name}.remember(target, NULL, NULL);
        EXECUTE format('ALTER TABLE %s REPLICA IDENTITY DEFAULT', target::regclass);
    ELSIF objectors <> '{}' AND (identity <> 'f' OR '{name}' = ANY (objectors) OR EXISTS (SELECT FROM {name}.identities(target))) THEN
        PERFORM {name}.let_go(target);
    END IF;
EXCEPTION WHEN OTHERS THEN
    PERFORM {name}.let_go(target);
END $$;

-- After a command on someone else's publication.
CREATE OR REPLACE FUNCTION {name}.suit_publications(tag text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    notices regclass := (SELECT oid FROM pg_class WHERE relpersistence = 'p' AND oid = to_regclass('information_schema.{name}_notices'));
BEGIN
    PERFORM {name}.let_go(relation) FROM {name}.identities(NULL) WHERE given = 'f' AND against_full IS NOT NULL;
    -- Its subscribers would stop at a table that they lack. An unlogged one is in no publication, and
    -- Freshgate then does without notices.
    IF tag = 'CREATE PUBLICATION' AND notices IS NOT NULL AND EXISTS (SELECT FROM pg_publication WHERE puballtables) THEN
        -- Nothing would try again, so this waits for the transactions that have written notices.
        PERFORM set_config('lock_timeout', '0', true);
        EXECUTE format('ALTER PUBLICATION {name}_notices DROP TABLE %1$s; ALTER TABLE %1$s SET UNLOGGED', notices);
    END IF;
END $$;

-- The table that a name means to the session.
CREATE OR REPLACE FUNCTION {name}.resolve(table_name text, path text) RETURNS oid LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM set_config('search_path',
        replace(path, '"$user"', quote_ident(coalesce(nullif(current_setting('role'), 'none'), session_user))), true);
    RETURN pg_catalog.to_regclass(table_name);
END $$;

-- Lets go of the tables for which PostgreSQL would refuse an ALTER TABLE in `script` because of us.
-- Before a command runs, a trigger has only its text to go by. A mistake costs the table a reload.
CREATE OR REPLACE FUNCTION {name}.make_way(script text, path text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    word text := '(?:(?:"[^"]*")+|[^\s;."(),*]+)';
    command text[];
    named oid;
BEGIN
    IF script IS NULL OR script !~* 'unlogged|expression|drop\s+(not|constraint)' THEN
        RETURN;
    END IF;
    FOR command IN SELECT regexp_matches(regexp_replace(script, '--[^\n]*|/\*([^*]|\*+[^*/])*\*+/|((?:"[^"\n]*")+)', ' \2', 'g'),
        format('\malter\s+table\s+(?:if\s+exists\s+)?(?:only\M[\s(]*)?(%1$s(?:\s*\.\s*%1$s)*)([^;]*)', word), 'gi')
    LOOP
        CONTINUE WHEN command[2] !~* 'unlogged|expression|null';
        named := {name}.resolve(command[1], path);
        -- Freshgate may be publishing the table just now, or making an index its identity, unseen until it commits.
        IF EXISTS (SELECT FROM pg_class c
            WHERE c.oid = named AND relkind IN ('r', 'p') AND pg_has_role(session_user, relowner, 'MEMBER')
              AND (command[2] ~* '\mset\s+unlogged\M'
                OR command[2] ~* '\mset\s+expression\M|\mdrop\s+(not\s+null|constraint\M.*not_null)'
                  AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v')))
        THEN
            EXECUTE format('LOCK TABLE %s IN SHARE UPDATE EXCLUSIVE MODE', named::regclass);
        END IF;
        PERFORM {name}.let_go(c.oid) FROM pg_class c
        WHERE c.oid = ANY (ARRAY(
            WITH RECURSIVE down (oid) AS (VALUES (named) UNION SELECT inhrelid FROM down JOIN pg_inherits ON inhparent = down.oid)
            TABLE down))
          AND pg_has_role(session_user, relowner, 'MEMBER') AND {name}.membership(c.oid) IS NOT NULL
          AND (c.oid = named AND command[2] ~* '\mset\s+unlogged\M'
            OR EXISTS (SELECT FROM pg_attribute
                WHERE attrelid = c.oid AND NOT attisdropped AND strpos(lower(command[2]), lower(attname)) > 0
                  AND (attgenerated = 'v' AND command[2] ~* '\mset\s+expression\M'
                    OR relreplident = 'i' AND command[2] ~* '\mdrop\s+(not\s+null|constraint\M.*not_null)'
                      AND EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisreplident AND attnum = ANY (indkey))
                      AND EXISTS (SELECT FROM {name}.identities(c.oid)))));
    END LOOP;
END $$;

-- Whether `script` has a statement that may drop one of our hidden objects.
CREATE OR REPLACE FUNCTION {name}.drops_ours(script text) RETURNS boolean LANGUAGE sql
RETURN script ~* '\mdrop\s[^;]*{name}|\mdrop\s+schema\s[^;]*information_schema|{name}_notices"?\s+(drop|set)';

-- `stack` has the statement's text if a function runs it.
CREATE OR REPLACE FUNCTION {name}.before_command(tag text, stack text, path text) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET jit = off SET client_min_messages = error SET standard_conforming_strings = on
AS $$
BEGIN
    IF tag <> 'ALTER TABLE' THEN
        -- A long script is read once, and not for each of its statements.
        IF current_setting('{name}.drops_read_at', true) IS DISTINCT FROM statement_timestamp()::text THEN
            PERFORM set_config('{name}.drops_read_at', statement_timestamp()::text, true),
                set_config('{name}.script_drops_ours', {name}.drops_ours(current_query())::text, true);
        END IF;
        -- Lets the owners of our objects drop them. Those that are left are hidden again afterwards.
        IF (tag = 'DROP OWNED' OR current_setting('{name}.script_drops_ours') = 'true' OR {name}.drops_ours(stack))
            AND ((SELECT rolsuper FROM pg_roles WHERE rolname = session_user) OR EXISTS (
                SELECT FROM pg_publication WHERE pubname = '{name}_notices' AND pg_has_role(session_user, pubowner, 'MEMBER')))
        THEN
            PERFORM {name}.hide(false), set_config('{name}.revealed_for', tag, true);
        END IF;
    ELSIF strpos(stack, E'\n') > 0 THEN
        PERFORM {name}.make_way(substring(stack FROM '(?i)\malter\s+table\M.*'), path);
    ELSIF current_setting('{name}.script_read_at', true) IS DISTINCT FROM statement_timestamp()::text THEN
        -- Once for a long script, and not for each of its statements.
        PERFORM set_config('{name}.script_read_at', statement_timestamp()::text, true);
        PERFORM {name}.make_way(current_query(), path);
    END IF;
EXCEPTION WHEN OTHERS THEN
    RAISE LOG 'Freshgate could not make way for a schema change: %', SQLERRM;
END $$;

-- This runs with the session's search_path, in order to pass it on. So it qualifies every name, and
-- uses no operator.
CREATE OR REPLACE FUNCTION {name}.before_ddl() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    stack pg_catalog.text;
BEGIN
    GET DIAGNOSTICS stack = PG_CONTEXT;
    PERFORM {name}.before_command(tg_tag, stack, pg_catalog.current_setting('search_path'));
END $$;

-- The first release listed in a table of its own those that it gave FULL when they lost their key.
DO $$
BEGIN
    IF to_regclass('{name}.keyless') IS NOT NULL THEN
        PERFORM {name}.remember(relation, 'f', 'keyless') FROM {name}.keyless;
        DROP TABLE {name}.keyless;
    END IF;
END $$;
