SHOW freshgate.waitfordata;
set  Current /* any spelling */ QUERY waitfordata TO '2.5'::float8;
VALUES CURRENT QUERY WAITFORDATA;

-- A bad value leaves the old one.
SET CURRENT QUERY WAITFORDATA = 3600.1;
\echo :SQLSTATE
SET CURRENT QUERY WAITFORDATA = -1;
\echo :SQLSTATE
SET CURRENT QUERY WAITFORDATA = 'soon';
\echo :SQLSTATE
SET CURRENT QUERY WAITFORDATA = 1,5;
\echo :SQLSTATE
SHOW freshgate.waitfordata;

-- ROLLBACK does not undo it, but SET LOCAL ends with the transaction.
BEGIN;
SET CURRENT QUERY WAITFORDATA 7;
SET LOCAL freshgate.waitfordata = 0.001;
SHOW freshgate.waitfordata;
ROLLBACK;
SHOW freshgate.waitfordata;

-- Text in a literal is no SET.
SELECT '; SET CURRENT QUERY WAITFORDATA = 9' AS text FROM notes;
SHOW freshgate.waitfordata;

RESET ALL;
SHOW freshgate.waitfordata;
