-- The CPU time of DDL with and without the event triggers. Run it with psql, as a superuser, in a
-- scratch source on Linux that has them, while Freshgate is stopped.
\set ON_ERROR_STOP on
CREATE SCHEMA trigger_cost;
SET search_path = trigger_cost;

CREATE FUNCTION cpu_nanoseconds() RETURNS int8 RETURN split_part(pg_read_file('/proc/self/schedstat'), ' ', 1)::int8;

-- The best of three runs of `count` statements, in which %1$s is the turn and %2$s one of 100 tables.
CREATE FUNCTION milliseconds(statement text, count int, triggers text) RETURNS numeric LANGUAGE plpgsql AS $$
DECLARE
    name name;
    began int8;
    best int8;
BEGIN
    FOR run IN 1..3 LOOP
        BEGIN
            FOR name IN SELECT evtname FROM pg_event_trigger WHERE evtname LIKE 'freshgate%' LOOP
                EXECUTE format('ALTER EVENT TRIGGER %I %s', name, triggers);
            END LOOP;
            began := cpu_nanoseconds();
            FOR turn IN 1..count LOOP
                EXECUTE format(statement, turn, 't' || turn % 100);
            END LOOP;
            best := least(best, cpu_nanoseconds() - began);
            RAISE SQLSTATE 'UNDO0';
        EXCEPTION WHEN SQLSTATE 'UNDO0' THEN
        END;
    END LOOP;
    RETURN round(best / 1e6);
END $$;

CREATE TABLE parent (id int PRIMARY KEY, a text, b numeric, c date) PARTITION BY LIST (id);
SELECT format('CREATE TABLE t%s (LIKE parent INCLUDING ALL)', n) FROM generate_series(0, 99) n \gexec
SELECT format('CREATE TABLE p%s PARTITION OF parent FOR VALUES IN (%1$s)', n) FROM generate_series(1, 1000) n \gexec
SELECT format('ALTER PUBLICATION %I ADD TABLE %s', pubname, string_agg(c.oid::regclass::text, ', '))
FROM pg_publication, pg_class c
WHERE pubname ~ '^freshgate_[0-9a-f]+$' AND relnamespace = 'trigger_cost'::regnamespace AND relkind = 'r'
GROUP BY pubname \gexec

ANALYZE;
CREATE TEMP TABLE work (statement text, count int);
INSERT INTO work VALUES
    ('CREATE TEMP TABLE scratch%1$s (a int)', 100),
    ('ALTER TABLE %2$s ADD c%1$s int', 500),
    ('CREATE INDEX i ON %2$s (a); DROP INDEX i', 100),
    ('CREATE TABLE new%1$s PARTITION OF parent FOR VALUES IN (-%1$s)', 10),
    ('ALTER TABLE parent ADD d int', 1);
SELECT *, milliseconds(statement, count, 'DISABLE') AS without_ms, milliseconds(statement, count, 'ENABLE ALWAYS') AS with_ms FROM work;
SET client_min_messages = warning;
DROP SCHEMA trigger_cost CASCADE;
