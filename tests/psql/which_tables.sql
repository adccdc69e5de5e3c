\connect :target
CREATE VIEW xyz_view AS SELECT * FROM xyz;
CREATE FUNCTION opaque() RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'SELECT 1'; END $$;
CREATE FUNCTION others() RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN count(*) FROM other; END';
\connect :source
INSERT INTO other VALUES (2, 'vase');
\ir lag.psql
SET CURRENT QUERY WAITFORDATA = 60;

-- xyz lags, and holds up no other table.
SELECT * FROM other ORDER BY id;
SELECT others();

-- Tables that are not synchronized are ignored.
SELECT * FROM other JOIN notes USING (id);
SELECT * FROM notes;
SELECT relname FROM pg_class WHERE relname = 'xyz';

-- These wait for xyz, so they time out.
\set VERBOSITY sqlstate
SET CURRENT QUERY WAITFORDATA = 0.05;
SELECT * FROM xyz JOIN notes USING (id);
SELECT * FROM xyz_view;
INSERT INTO notes SELECT * FROM xyz;
CREATE TABLE copied AS SELECT * FROM xyz;
COPY xyz TO STDOUT;
EXPLAIN ANALYZE SELECT * FROM xyz;
PREPARE read_xyz AS SELECT * FROM xyz;
EXECUTE read_xyz;
BEGIN;
DECLARE rows CURSOR FOR SELECT * FROM xyz;
ROLLBACK;

-- What these read cannot be told, so they wait for all tables.
SELECT opaque();
DO 'BEGIN NULL; END';
