-- A snapshot from before the register was set cannot be made fresh.
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT * FROM notes;
SET CURRENT QUERY WAITFORDATA = 60;
SELECT * FROM xyz;
\echo :SQLSTATE
ROLLBACK;

-- Nor can a table that the reader itself has locked.
BEGIN;
LOCK TABLE xyz IN EXCLUSIVE MODE;
\setenv SOURCE :source
\! "$PSQL" -Xqc "INSERT INTO xyz VALUES (2, 'teapot')" "$SOURCE"
SELECT * FROM xyz;
\echo :SQLSTATE
ROLLBACK;
SELECT * FROM xyz ORDER BY id;
