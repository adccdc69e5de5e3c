-- A read of no table sleeps for the whole period.
SELECT clock_timestamp() AS before \gset
SET CURRENT QUERY WAITFORDATA = 0.3;
SELECT 1;
SET CURRENT QUERY WAITFORDATA = 0;
SELECT clock_timestamp() - :'before' >= interval '0.3 s' AS slept;

-- Not when the value came with the connection.
\connect -reuse-previous=on "options='-c freshgate.waitfordata=3600'"
SHOW freshgate.waitfordata;
SELECT 1 + 1 AS two;
