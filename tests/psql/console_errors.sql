\connect :console
SELECT * FROM xyz;
SHOW TABLE;
START;
RELOAD xyz;
RELOAD TABLE;
RELOAD TABLE a.b.c;
RELOAD TABLE missing;
STOP SYNC missing;
DROP REPLICATION SET missing;
ADD TABLE missing;
ADD TABLE xyz WITH (copy = false);
ADD TABLE xyz WITH (enable = maybe);
ADD TABLE xyz WITH (enable, enable);
ADD TABLE xyz WITH (target = 'public.*');
ADD TABLE xyz WITH (key = ‘id’);
CREATE REPLICATION SET s WITH (apply_order = 'random');

-- Nothing runs unless the whole message parses, and nothing after a command that fails.
STOP SYNC \; SHOW NOTHING;
RELOAD TABLE missing \; STOP SYNC;
SHOW STATUS \gset
\echo :state

BEGIN;
ROLLBACK;
