-- Runs for users' writes to a synchronized table. Its arguments are the columns that we write.
--
-- A statement's trigger cannot tell which columns an UPDATE sets, and a trigger with a column list
-- would make DDL on those columns fail. So if the table has columns of its own, the statement's
-- trigger leaves the UPDATE to the rows' trigger, by setting freshgate.guard to 'rows'.
CREATE OR REPLACE FUNCTION freshgate.sync_guard() RETURNS trigger LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    ours text[];
    has_others boolean;
    is_harmless boolean;
BEGIN
    -- Citus gives a shard the statement's trigger only as it moves it, under a longer name, and never drops that.
    IF TG_LEVEL = 'STATEMENT' AND TG_NAME <> 'freshgate_guard' THEN
        RETURN NULL;
    END IF;
    -- The statement has been warned of, at an earlier row.
    IF TG_LEVEL = 'ROW' AND '{level}' = 'WARNING' AND current_setting('freshgate.guard', true) IS DISTINCT FROM 'rows' THEN
        RETURN NULL;
    END IF;
    IF TG_OP = 'UPDATE' THEN
        SELECT array_agg(format('.%I', attname)) FILTER (WHERE attname::text = ANY (TG_ARGV)), bool_or(attname::text <> ALL (TG_ARGV))
        INTO ours, has_others FROM pg_attribute WHERE attrelid = TG_RELID AND attnum > 0 AND NOT attisdropped;
        IF TG_LEVEL = 'ROW' THEN
            EXECUTE format('SELECT record_image_eq(ROW(($1)%s), ROW(($2)%s))', array_to_string(ours, ', ($1)'), array_to_string(ours, ', ($2)'))
            INTO is_harmless USING OLD, NEW;
        ELSIF has_others THEN
            is_harmless := set_config('freshgate.guard', 'rows', true) IS NOT NULL;
        END IF;
        IF is_harmless THEN
            RETURN NULL;
        END IF;
    END IF;
    -- Switching the statement's trigger off lets all writes pass.
    IF TG_LEVEL = 'ROW' AND EXISTS (SELECT FROM pg_trigger WHERE tgrelid = TG_RELID AND tgname = 'freshgate_guard' AND tgenabled = 'D') THEN
        RETURN NULL;
    END IF;
    PERFORM set_config('freshgate.guard', '', true);
    RAISE {level} '{message}', CASE TG_NAME WHEN 'freshgate_guard_rows' THEN 'UPDATE' ELSE TG_OP END, TG_RELID::regclass
        USING ERRCODE = '{code}', SCHEMA = TG_TABLE_SCHEMA, TABLE = TG_TABLE_NAME, DETAIL = '{detail}',
        HINT = 'Write to the source instead. To make the table your own, run REMOVE TABLE in the console (database freshgate).';
    RETURN NULL;
END $$
