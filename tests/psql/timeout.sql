\ir lag.psql
-- At 0.0 nothing waits, and the answer is stale.
SELECT * FROM xyz;

SET CURRENT QUERY WAITFORDATA = 0.2;
SELECT * FROM xyz;
\echo :SQLSTATE

-- The error aborts a transaction like any other, and the connection stays usable.
BEGIN;
SELECT * FROM xyz;
SELECT * FROM notes;
ROLLBACK;
SELECT * FROM notes;

\ir catch_up.psql
SET CURRENT QUERY WAITFORDATA = 60;
SELECT * FROM xyz ORDER BY id;
