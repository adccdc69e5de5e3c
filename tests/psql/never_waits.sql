\ir lag.psql
SET CURRENT QUERY WAITFORDATA = 3600;
\set QUIET off

-- DDL, settings, transaction control and writes that read no synchronized table.
CREATE TABLE scratch (n integer);
CREATE VIEW xyz_view AS SELECT * FROM xyz;
SET work_mem = '8MB';
SHOW work_mem;
BEGIN;
INSERT INTO scratch VALUES (1);
UPDATE notes SET note = 'changed';
COMMIT;
DROP TABLE scratch;

-- The housekeeping of drivers and pools.
SELECT current_schema();
SELECT pg_advisory_unlock_all();
SELECT 1;
