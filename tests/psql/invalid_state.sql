-- A change that the target rejects puts its table in Error.
\connect :target
ALTER TABLE xyz ADD CONSTRAINT no_teapots CHECK (item <> 'teapot');
\connect :source
INSERT INTO xyz VALUES (2, 'teapot');
INSERT INTO other VALUES (2, 'vase');
\connect :proxy
SET CURRENT QUERY WAITFORDATA = 3600;
SELECT * FROM xyz;
\echo :SQLSTATE
SELECT * FROM other ORDER BY id;

\connect :console
SHOW PROBLEMS \gx

-- SUBSCRIPTION_NOT_RUNNING comes first.
STOP SYNC;
\connect :proxy
/* waitfordata=3600 */ SELECT * FROM xyz \g /dev/null
\connect :console
START SYNC;

\connect :target
ALTER TABLE xyz DROP CONSTRAINT no_teapots;
\connect :console
RELOAD TABLE xyz;
\connect :proxy
SET CURRENT QUERY WAITFORDATA = 60;
SELECT * FROM xyz ORDER BY id;
