CREATE ROLE app; CREATE ROLE tenants; CREATE ROLE ann LOGIN IN ROLE tenants; CREATE ROLE bob LOGIN IN ROLE tenants;
CREATE ROLE clerk LOGIN; ALTER ROLE app LOGIN;
GRANT CREATE ON DATABASE app TO app; GRANT CREATE ON SCHEMA public TO app;
SET ROLE app;
CREATE EXTENSION citext;
CREATE SCHEMA report; GRANT USAGE ON SCHEMA report TO tenants, clerk;
CREATE TYPE stage AS ENUM ('new', 'paid');
CREATE TYPE report.span AS (least numeric, most numeric);
CREATE FUNCTION is_positive(numeric) RETURNS boolean IMMUTABLE LANGUAGE sql AS 'SELECT $1 > 0';
CREATE DOMAIN report.amount AS numeric CHECK (is_positive(VALUE));
CREATE FUNCTION fold(text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT lower($1)';
CREATE FUNCTION tag(t text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RETURN '#' || fold(t); END $$;
CREATE TEXT SEARCH DICTIONARY words (TEMPLATE = simple, stopwords = english);
CREATE TEXT SEARCH CONFIGURATION plain (COPY = simple); ALTER TEXT SEARCH CONFIGURATION plain ALTER MAPPING FOR asciiword WITH words;

CREATE TABLE customers (id int PRIMARY KEY, name citext, card text, label text GENERATED ALWAYS AS (tag(card)) STORED);
CREATE INDEX customers_tag ON customers (tag(card));
CREATE TABLE orders (id int PRIMARY KEY, tenant text, customer int, total numeric, stage stage DEFAULT 'new');
CREATE TABLE events (id int PRIMARY KEY, what text) PARTITION BY RANGE (id);
CREATE TABLE events_low PARTITION OF events FOR VALUES FROM (0) TO (100);
INSERT INTO customers VALUES (1, 'Émile', 'A1'), (2, 'Zoe', 'B2');
INSERT INTO orders SELECT n, (ARRAY['ann', 'bob', 'eve'])[n % 3 + 1], n % 2 + 1, n * 10 FROM generate_series(1, 12) n;
INSERT INTO events VALUES (1, 'the first one');

ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON orders TO tenants USING (tenant = current_user);
CREATE POLICY small ON orders AS RESTRICTIVE FOR SELECT TO bob USING (total < 80);
GRANT SELECT ON orders, events TO tenants; GRANT SELECT (id, name) ON customers TO clerk;

CREATE FUNCTION join_step(text, text) RETURNS text IMMUTABLE LANGUAGE sql RETURN concat_ws('+', $1, $2);
CREATE AGGREGATE joined(text) (SFUNC = join_step, STYPE = text);
CREATE FUNCTION near(numeric, numeric) RETURNS boolean IMMUTABLE LANGUAGE sql RETURN abs($1 - $2) <= 10;
CREATE OPERATOR ~= (LEFTARG = numeric, RIGHTARG = numeric, FUNCTION = near);
CREATE FUNCTION rank_of(stage) RETURNS int IMMUTABLE LANGUAGE sql RETURN CASE $1 WHEN 'new' THEN 1 ELSE 2 END;
CREATE CAST (stage AS int) WITH FUNCTION rank_of(stage);
CREATE FUNCTION report.revenue() RETURNS numeric STABLE SECURITY DEFINER LANGUAGE sql AS 'SELECT sum(total) FROM public.orders';
REVOKE ALL ON FUNCTION report.revenue() FROM PUBLIC; GRANT EXECUTE ON FUNCTION report.revenue() TO clerk;
CREATE FUNCTION report.mine() RETURNS SETOF orders STABLE LANGUAGE plpgsql AS 'BEGIN RETURN QUERY TABLE orders; END';
CREATE FUNCTION report.span() RETURNS report.span STABLE BEGIN ATOMIC SELECT min(total), max(total) FROM orders; END;

CREATE VIEW totals AS SELECT name, sum(total) AS total, joined(tenant ORDER BY o.id) FROM orders o JOIN customers c ON c.id = customer GROUP BY c.id;
CREATE VIEW report.best AS SELECT name FROM totals WHERE total ~= 410;
CREATE VIEW report.visible WITH (security_invoker) AS SELECT id, stage::int, total::report.amount FROM orders;
CREATE VIEW report.others AS SELECT id FROM customers WHERE name IS DISTINCT FROM 'ZOE';
CREATE VIEW report.found AS SELECT id, to_tsvector('plain', what) FROM events;
CREATE VIEW report.constant AS SELECT 1 AS one;
CREATE MATERIALIZED VIEW report.counts AS SELECT tenant, count(*) FROM orders GROUP BY 1;
CREATE UNIQUE INDEX ON report.counts (tenant);
GRANT SELECT ON ALL TABLES IN SCHEMA report TO tenants; GRANT SELECT ON totals, report.counts TO clerk;
COMMENT ON VIEW totals IS 'Each customer''s orders'; COMMENT ON COLUMN orders.total IS 'In euros';
RESET ROLE;
ALTER DATABASE app SET TimeZone = 'Asia/Tokyo'; ALTER ROLE ann SET search_path = report, public
