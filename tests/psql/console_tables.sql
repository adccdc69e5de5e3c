\connect :source
CREATE SCHEMA "Sales";
CREATE TABLE "Sales"."Order Lines" (id integer PRIMARY KEY);
CREATE TABLE "Sales".keyless (region text NOT NULL, n integer NOT NULL);
INSERT INTO "Sales"."Order Lines" VALUES (1);
INSERT INTO "Sales".keyless VALUES ('north', 1);
ANALYZE "Sales".keyless;

\connect :console
\set QUIET off
SHOW SOURCE TABLES LIKE 'sales' \gx
CREATE REPLICATION SET sales WITH (start = false, apply_order = 'commit');
CREATE REPLICATION SET IF NOT EXISTS sales;

-- A pattern skips an unfit table; naming it is an error.
ADD TABLE "Sales".* TO sales;
ADD TABLE "Sales".keyless TO sales;
ADD TABLE "Sales".keyless TO sales WITH (key = 'region, n', target = 'public.regions');
ADD TABLE xyz TO sales;
ADD TABLE IF NOT EXISTS xyz;
ALTER REPLICATION SET sales SET (apply_order = 'dependency');
START SYNC sales;
\set QUIET on

\connect :proxy
SET CURRENT QUERY WAITFORDATA = 60;
SELECT * FROM "Sales"."Order Lines", regions;

-- A Disabled table falls behind, and nothing waits for it.
\connect :console
DISABLE TABLE xyz;
\connect :source
INSERT INTO xyz VALUES (2, 'teapot');
\connect :proxy
/* waitfordata=60 */ SELECT * FROM xyz;
\connect :console
ENABLE TABLE xyz;
\connect :proxy
/* waitfordata=60 */ SELECT * FROM xyz ORDER BY id;

\connect :console
REMOVE TABLE xyz;
REMOVE TABLE other, "Sales".* WITH (drop_target = true);
DROP REPLICATION SET sales;
SHOW SETS;
\connect :target
SELECT to_regclass('xyz') AS kept, to_regclass('other') AS dropped;
