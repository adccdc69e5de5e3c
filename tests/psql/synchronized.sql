-- A read of a synchronized table holds every commit that came before it.
\connect :source
INSERT INTO xyz VALUES (2, 'teapot'), (3, 'umbrella');
UPDATE xyz SET item = 'big kettle' WHERE id = 1;
DELETE FROM xyz WHERE id = 3;
\connect :proxy
SET CURRENT QUERY WAITFORDATA = 120.0 \; SELECT * FROM xyz ORDER BY id;

-- Also one that the source had not flushed yet.
\connect :source
SET synchronous_commit = off;
TRUNCATE xyz;
\connect :proxy
/* waitfordata=120 */ SELECT count(*) FROM xyz;
