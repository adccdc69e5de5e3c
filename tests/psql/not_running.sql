\connect :console
STOP SYNC;
\connect :source
INSERT INTO xyz VALUES (2, 'teapot');
\connect :proxy
SELECT * FROM xyz;

-- The error comes at once, and only for synchronized tables.
SET CURRENT QUERY WAITFORDATA = 3600;
SELECT * FROM xyz;
\echo :SQLSTATE
SELECT * FROM notes;

\connect :console
START SYNC;
STOP SYNC default;
\connect :proxy
SET CURRENT QUERY WAITFORDATA = 3600;
SELECT * FROM xyz;

\connect :console
START SYNC default;
\connect :proxy
SET CURRENT QUERY WAITFORDATA = 60;
SELECT * FROM xyz ORDER BY id;
