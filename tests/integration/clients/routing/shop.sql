CREATE TABLE t (id int PRIMARY KEY);
CREATE TABLE other (id int PRIMARY KEY);
INSERT INTO t VALUES (1);
INSERT INTO other VALUES (1);

CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE TYPE size AS (width int, mood mood);
CREATE TABLE items (
    id int PRIMARY KEY, gone int, name text, mood mood, moods mood[], size size, price float8, at timestamptz);
ALTER TABLE items DROP COLUMN gone;
INSERT INTO items
SELECT n, 'größe ' || n, 'glad', '{sad,glad}', (n, 'sad')::size, n / 3.0, '2020-01-02 03:04Z'
FROM generate_series(1, 3) n;

CREATE TABLE events (id int PRIMARY KEY, item int) PARTITION BY RANGE (id);
CREATE TABLE early PARTITION OF events FOR VALUES FROM (0) TO (10);
CREATE TABLE late PARTITION OF events DEFAULT;
INSERT INTO events VALUES (1, 1), (11, 2);

CREATE ROLE clerk LOGIN PASSWORD 'secret';
CREATE TABLE notes (id int PRIMARY KEY, tenant text);
INSERT INTO notes VALUES (1, 'a'), (2, 'b'), (3, NULL), (4, '');
ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON notes USING (tenant IS NOT DISTINCT FROM current_setting('app.tenant', true));

CREATE SCHEMA branch;
CREATE TABLE branch.items (id int PRIMARY KEY, name text);
INSERT INTO branch.items VALUES (7, 'from the branch');

CREATE VIEW names AS SELECT id, name FROM items;
CREATE VIEW timed AS SELECT id, current_timestamp > at AS is_past FROM items;
CREATE VIEW served AS SELECT id, inet_server_port() AS port FROM t;
CREATE VIEW placed AS SELECT ctid AS place FROM t;
CREATE VIEW locked AS SELECT id FROM t FOR SHARE;
CREATE FUNCTION total() RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT count(*) FROM public.items); END';
CREATE FUNCTION port() RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT inet_server_port()';
CREATE FUNCTION adds() RETURNS int LANGUAGE sql AS 'INSERT INTO public.t SELECT max(id) + 1 FROM public.t RETURNING id';
CREATE FUNCTION enter(text) RETURNS text STABLE LANGUAGE sql AS $$SELECT set_config('app.tenant', $1, false)$$;
CREATE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE sql RETURN abs($1) * 2;
CREATE FUNCTION tenant() RETURNS text IMMUTABLE LANGUAGE sql AS $$SELECT current_setting('app.tenant', true)$$;
CREATE FUNCTION frozen() RETURNS bigint IMMUTABLE LANGUAGE sql AS 'SELECT public.total()';
CREATE FUNCTION number_of(regclass) RETURNS oid STABLE LANGUAGE sql AS 'SELECT $1';
CREATE FUNCTION is_own(int, int) RETURNS bool IMMUTABLE LANGUAGE sql AS 'SELECT $1 = inet_server_port()';
CREATE OPERATOR === (FUNCTION = is_own, LEFTARG = int, RIGHTARG = int);
CREATE FUNCTION since() RETURNS bigint STABLE LANGUAGE plpgsql
    AS $$BEGIN RETURN (SELECT count(*) FROM public.items WHERE at >= '2020-01-02 06:00'); END$$;
CREATE DOMAIN own_tenant AS text CHECK (VALUE = current_setting('app.tenant', true));
CREATE SEQUENCE numbers;
CREATE SCHEMA loose;
CREATE UNLOGGED TABLE loose.scratch AS SELECT 1 AS id;

GRANT USAGE ON SCHEMA branch TO clerk;
GRANT SELECT ON t, items, notes, names, events, branch.items TO clerk;
