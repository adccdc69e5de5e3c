-- Installs Freshgate's event triggers. Run it as a superuser in the source database.
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET LOCAL search_path = pg_catalog, pg_temp;
SET LOCAL client_min_messages = warning;

-- Triggers that work are kept, with their table, and only their functions are replaced. Freshgate
-- then sees no break in the notices, and reloads nothing.
DO $afresh$
BEGIN
    IF NOT EXISTS ({working}) THEN
        {removal};
        CREATE SCHEMA {name};
        COMMENT ON SCHEMA {name} IS '{version}';
        -- The key keeps the DELETE legal if someone publishes all tables. A sequence would change lastval().
        CREATE TABLE {name}.notices (relation oid NOT NULL, notice text NOT NULL, id uuid PRIMARY KEY DEFAULT gen_random_uuid());
        -- With no policy, this also keeps out pg_write_all_data.
        ALTER TABLE {name}.notices ENABLE ROW LEVEL SECURITY;
        -- In a publication of its own, so that altering the other one does not silence it.
        ALTER PUBLICATION {name}_notices ADD TABLE {name}.notices;
    END IF;
END $afresh$;

-- Until they are defined again below, the triggers ignore this transaction.
CREATE OR REPLACE FUNCTION {name}.on_ddl() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END';
CREATE OR REPLACE FUNCTION {name}.before_ddl() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END';

-- The table moves to the one schema that both pg_dump and pg_upgrade pass over. As a member of an
-- extension, it would make pg_upgrade fail. It stays if other subscribers know it by its name.
DO $$
BEGIN
    IF to_regclass('{name}.notices') IS NULL OR NOT current_setting('is_superuser')::bool
        OR EXISTS (SELECT FROM pg_publication_tables WHERE schemaname = '{name}' AND pubname <> '{name}_notices')
    THEN
        RETURN;
    END IF;
    -- Others' DDL queues behind this lock, and gives up on its notice after 500 ms.
    SET LOCAL lock_timeout = '200ms';
    FOR attempts_left IN REVERSE 9..0 LOOP
        BEGIN
            LOCK TABLE {name}.notices;
            EXIT;
        EXCEPTION WHEN lock_not_available THEN
            IF attempts_left = 0 THEN
                RAISE lock_not_available USING MESSAGE = 'a transaction that has run DDL is still open', HINT = 'Try again when it has ended.';
            END IF;
            PERFORM pg_sleep(0.2);
        END;
    END LOOP;
    -- Through its type, the table is still dropped with our schema.
    CREATE TYPE {name}.notice AS (relation oid, notice text, id uuid);
    ALTER TABLE {name}.notices OF {name}.notice;
    ALTER INDEX {name}.notices_pkey RENAME TO {name}_notices_pkey;
    ALTER TABLE {name}.notices RENAME TO {name}_notices;
    ALTER TABLE {name}.{name}_notices SET SCHEMA information_schema;
END $$;
