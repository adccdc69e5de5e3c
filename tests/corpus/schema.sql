-- The objects that the other files use. A table counts as synchronized unless its name begins
-- with "local". Statements run as the role "owner", with the default search_path.

CREATE EXTENSION citext;
CREATE EXTENSION hstore;
CREATE EXTENSION pg_trgm;
CREATE EXTENSION pgcrypto;
CREATE EXTENSION tablefunc;
CREATE EXTENSION "uuid-ossp";
CREATE ROLE owner IN ROLE pg_write_server_files, pg_read_server_files;
GRANT ALL ON DATABASE app TO owner;
GRANT ALL ON SCHEMA public TO owner;
SET ROLE owner;

CREATE TABLE t (id int PRIMARY KEY, v int, s text, at timestamptz, doc jsonb, list int[]);
CREATE TABLE u (LIKE t INCLUDING ALL);
CREATE TABLE w (LIKE t INCLUDING ALL);
CREATE TABLE local (LIKE t INCLUDING ALL);
INSERT INTO t VALUES (1, 1);
INSERT INTO local VALUES (1, 1);

-- Names that are hard to spell, or that look like something else.
CREATE TABLE "T" (id int);
CREATE TABLE "a""b" (id int);
CREATE TABLE "Été" (id int);
CREATE TABLE "été" (id int);
CREATE TABLE "表" (id int);
CREATE TABLE a$b (id int);
CREATE TABLE n23456789012345678901234567890123456789012345678901234567890123 (id int);
CREATE TABLE n2345678901234567890123456789012345678901234567890123456789012 (id int);
CREATE TABLE "select" (id int);
CREATE TABLE v (id int);
CREATE TABLE update (id int, update int, delete int, set int);
CREATE TABLE values (id int);
CREATE TABLE rows (id int);
CREATE TABLE unnest (id int);
CREATE TABLE top (id int, top int, qualify int, sample int, key int, "from" int, "where" int);

CREATE SCHEMA sales;
CREATE TABLE sales.orders (id int);
CREATE TABLE sales.twin (id int);
CREATE TABLE twin (id int);

CREATE TABLE p (id int, v int) PARTITION BY RANGE (id);
CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10);
CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (10) TO (20) PARTITION BY HASH (id);
CREATE TABLE p21 PARTITION OF p2 FOR VALUES WITH (MODULUS 1, REMAINDER 0);
CREATE TABLE local_parent (id int);
CREATE TABLE child () INHERITS (local_parent);
CREATE TABLE grandchild () INHERITS (child);

-- Functions, and the places where they hide.
CREATE FUNCTION reads_t() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT count(*) FROM t); END';
CREATE FUNCTION stable_reads_t() RETURNS int STABLE LANGUAGE sql RETURN (SELECT max(id) FROM t);
CREATE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE sql RETURN $1 * 2;
CREATE FUNCTION with_default(n int DEFAULT reads_t()) RETURNS int IMMUTABLE LANGUAGE sql RETURN n;
CREATE FUNCTION initcap(int) RETURNS int LANGUAGE sql RETURN reads_t();
CREATE FUNCTION total(u) RETURNS int LANGUAGE sql RETURN reads_t();
CREATE FUNCTION of_int(int) RETURNS int LANGUAGE sql RETURN reads_t();
CREATE FUNCTION s(int) RETURNS int LANGUAGE sql RETURN reads_t();
CREATE FUNCTION plus(int, int) RETURNS int LANGUAGE sql RETURN reads_t();
CREATE FUNCTION rows_of_t() RETURNS SETOF t LANGUAGE sql AS 'TABLE t';
CREATE FUNCTION sales.reverse(int) RETURNS int LANGUAGE sql RETURN reads_t();
CREATE PROCEDURE run() LANGUAGE sql AS 'TABLE t';
CREATE OPERATOR ### (LEFTARG = int, RIGHTARG = int, FUNCTION = plus);
CREATE AGGREGATE reading_sum(int) (SFUNC = plus, STYPE = int, INITCOND = '0');
CREATE AGGREGATE plain_sum(int) (SFUNC = int4pl, STYPE = int);
CREATE DOMAIN checked AS int CHECK (VALUE > -reads_t());
CREATE DOMAIN checked_again AS checked;
CREATE DOMAIN positive AS int CHECK (VALUE > 0);
CREATE DOMAIN defaulted AS int DEFAULT reads_t();

CREATE TYPE pair AS (a int, b int);
CREATE FUNCTION pair_to_int(pair) RETURNS int LANGUAGE sql RETURN reads_t();
CREATE CAST (pair AS int) WITH FUNCTION pair_to_int;
CREATE TABLE local_pairs AS SELECT 1 AS id, ROW(1, 2)::pair AS pair;

CREATE TYPE mood AS ENUM ('ok');
CREATE FUNCTION mood_to_int(mood) RETURNS int LANGUAGE sql RETURN reads_t();
CREATE CAST (mood AS int) WITH FUNCTION mood_to_int AS IMPLICIT;
CREATE TABLE local_moods AS SELECT ARRAY['ok'::mood] AS moods;
CREATE FUNCTION a_mood() RETURNS mood IMMUTABLE LANGUAGE sql RETURN 'ok'::mood;

CREATE TYPE code AS (n int);
CREATE FUNCTION same(code, code) RETURNS bool LANGUAGE sql RETURN reads_t() > 0;
CREATE OPERATOR = (LEFTARG = code, RIGHTARG = code, FUNCTION = same);
CREATE TABLE local_codes AS SELECT ROW(1)::code AS a, ROW(1)::code AS b;

CREATE VIEW over_t AS SELECT id, upper(s), now() FROM t;
CREATE VIEW over_view AS SELECT id FROM over_t WHERE id IN (SELECT id FROM u);
CREATE VIEW over_p AS TABLE p;
CREATE VIEW over_local AS SELECT id, 't'::regclass FROM local;
CREATE VIEW over_function AS SELECT reads_t();
CREATE VIEW over_operator AS SELECT 1 ### 1;
CREATE VIEW over_cast AS SELECT moods[1] + 1 FROM local_moods;
CREATE VIEW over_domain AS SELECT id::checked FROM local;
CREATE VIEW over_builtin AS SELECT query_to_xml('TABLE t', true, true, '');
CREATE VIEW over_nothing AS SELECT 1 AS one;
CREATE RECURSIVE VIEW counting (n) AS SELECT id FROM w UNION SELECT n FROM counting;
CREATE MATERIALIZED VIEW frozen AS SELECT id FROM over_t;
CREATE VIEW over_frozen AS TABLE frozen;

CREATE TABLE guarded (id int);
CREATE POLICY reading ON guarded USING (id IN (SELECT id FROM over_t));
CREATE TABLE local_guarded (id int);
CREATE POLICY reading ON local_guarded FOR SELECT USING (current_setting('role') <> '');
CREATE POLICY adding ON local_guarded FOR INSERT WITH CHECK (id IN (SELECT id FROM t));
CREATE TABLE local_guarded_by_function AS SELECT 1 AS id;
CREATE POLICY reading ON local_guarded_by_function USING (id = reads_t());
CREATE TABLE local_unguarded (id int);
CREATE POLICY unused ON local_unguarded USING (id IN (SELECT id FROM t));
ALTER TABLE guarded ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
ALTER TABLE local_guarded ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
ALTER TABLE local_guarded_by_function ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;

CREATE FUNCTION on_row() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM reads_t(); RETURN NEW; END';
CREATE TABLE local_triggered (id int);
CREATE TRIGGER adding BEFORE INSERT ON local_triggered FOR EACH ROW EXECUTE FUNCTION on_row();
CREATE VIEW over_triggered AS TABLE local_triggered;
CREATE TABLE local_p (id int) PARTITION BY LIST (id);
CREATE TABLE local_p1 PARTITION OF local_p DEFAULT;
CREATE TRIGGER adding BEFORE INSERT ON local_p1 FOR EACH ROW EXECUTE FUNCTION on_row();
CREATE TABLE local_ruled (id int);
CREATE RULE adding AS ON INSERT TO local_ruled DO ALSO INSERT INTO local SELECT id + 1 FROM u;
CREATE TABLE local_defaulted (id int DEFAULT reads_t());
CREATE TABLE local_domain_defaulted (id defaulted);
CREATE TABLE local_checked (id int CHECK (id >= reads_t()));
CREATE TABLE local_domains (id checked_again);
CREATE TABLE local_serial (id serial, at timestamptz DEFAULT now(), n positive);
CREATE TABLE keys (id int PRIMARY KEY);
INSERT INTO keys VALUES (1);
CREATE TABLE local_referring (id int REFERENCES keys);
CREATE TABLE local_referred AS SELECT 1 AS id;
ALTER TABLE local_referred ADD PRIMARY KEY (id);
CREATE TABLE referring (id int REFERENCES local_referred ON DELETE CASCADE);

-- Functions that are judged by their bodies, for calls.sql.
CREATE FUNCTION one() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 1; END';
CREATE FUNCTION dynamic() RETURNS int LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'TABLE t'; RETURN 1; END $$;
CREATE FUNCTION over_dynamic() RETURNS int RETURN dynamic();
CREATE FUNCTION ping(n int) RETURNS int LANGUAGE plpgsql AS
    'BEGIN PERFORM FROM u; RETURN CASE WHEN n > 0 THEN pong(n - 1) END; END';
CREATE FUNCTION pong(n int) RETURNS int LANGUAGE sql AS 'TABLE w; SELECT ping(n)';
CREATE FUNCTION overloaded(int) RETURNS bigint RETURN (SELECT count(*) FROM u);
CREATE FUNCTION overloaded(text) RETURNS bigint RETURN (SELECT count(*) FROM w);
CREATE FUNCTION own_default(n int = reads_t()) RETURNS bigint RETURN (SELECT count(*) FROM u);
CREATE FUNCTION atomic_reads() RETURNS int BEGIN ATOMIC TABLE over_view; SELECT max(id) FROM p; END;
CREATE FUNCTION atomic_writes() RETURNS void BEGIN ATOMIC INSERT INTO local_triggered VALUES (1); END;
CREATE FUNCTION atomic_sets() RETURNS text RETURN set_config('search_path', 'sales', true);
CREATE FUNCTION takes_checked(checked) RETURNS int LANGUAGE sql AS 'SELECT 1';
CREATE FUNCTION gives_checked() RETURNS checked LANGUAGE plpgsql AS 'BEGIN RETURN 1; END';
CREATE VIEW over_gives_checked AS SELECT gives_checked() IS NULL AS lacks;
CREATE FUNCTION as_field(n int) RETURNS int LANGUAGE sql AS 'SELECT n.of_int';
CREATE FUNCTION converts(anyelement) RETURNS int LANGUAGE sql AS 'SELECT $1::int';
CREATE FUNCTION fetches(c refcursor) RETURNS void LANGUAGE plpgsql AS
    'BEGIN IF c IS NOT NULL THEN MOVE c; END IF; END';
CREATE VIEW over_settings AS SELECT set_config('search_path', 'sales', true);

-- The same body under each kind of search path.
CREATE FUNCTION twins() RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN count(*) FROM twin; END';
CREATE FUNCTION sales_twins() RETURNS bigint SET search_path = "no such", SALES LANGUAGE sql AS
    'SELECT count(*) FROM twin';
CREATE FUNCTION nested_twins() RETURNS bigint SET search_path = sales RETURN twins();
CREATE FUNCTION users_twins() RETURNS bigint SET search_path = "$user", public RETURN twins();
CREATE FUNCTION owners_twins() RETURNS bigint SECURITY DEFINER RETURN twins();
CREATE FUNCTION roles_twins() RETURNS bigint SET role = owner RETURN twins();
CREATE FUNCTION later_twins() RETURNS refcursor LANGUAGE plpgsql AS
    'DECLARE c refcursor; BEGIN OPEN c FOR SELECT public.twins(); RETURN c; END';
CREATE MATERIALIZED VIEW frozen_twins AS SELECT twins() WHERE false;
CREATE FUNCTION on_twins() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM FROM twin; RETURN old; END';
CREATE TABLE local_twinned (id int PRIMARY KEY, v int);
CREATE TRIGGER now BEFORE UPDATE ON local_twinned EXECUTE FUNCTION on_twins();
CREATE CONSTRAINT TRIGGER later AFTER INSERT ON local_twinned INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION on_twins();
CREATE TABLE local_cascading (id int PRIMARY KEY);
CREATE TABLE local_cascaded (id int REFERENCES local_cascading ON DELETE CASCADE);
CREATE TRIGGER now BEFORE DELETE ON local_cascaded EXECUTE FUNCTION on_twins();
