-- Each statement waits for what the line "-- waits:" above it says. An indented line continues a
-- statement. After "-- since:", statements need that version of PostgreSQL, until the next "waits".

-- waits: t
SELECT * FROM t
select*from"t"
SELECT * FROM T
SELECT * FROM public.t
SELECT * FROM app . public . t
SELECT * FROM U&"t"
SELECT * FROM ONLY t
SELECT * FROM ONLY (t)
SELECT * FROM t *
SELECT FROM t
TABLE t
TABLE ONLY t ORDER BY 1 LIMIT 1
((TABLE t))
SELECT ARRAY(SELECT id FROM (TABLE t) x)
WITH c AS (TABLE t) SELECT * FROM c
WITH c AS (TABLE t) TABLE c
SELECT * FROM t FOR KEY SHARE
SELECT * FROM t a, t b FOR NO KEY UPDATE OF a, b SKIP LOCKED
SELECT * FROM t FOR UPDATE NOWAIT
SELECT * FROM t, ROWS FROM (generate_series(1, 2), unnest(list)) WITH ORDINALITY AS r (a, b, n)
SELECT * FROM t TABLESAMPLE bernoulli (10) REPEATABLE (1)
SELECT * FROM t, local
SELECT * FROM pg_class c JOIN t ON t.id = c.relpages
SELECT * FROM current_date, t
SELECT count(*), sum(v), avg(v) FILTER (WHERE v > 0), string_agg(s, ',' ORDER BY id) FROM t
SELECT v, count(DISTINCT s) FROM t GROUP BY v HAVING count(*) > 1 ORDER BY v DESC NULLS LAST, v
SELECT id, v FROM t GROUP BY GROUPING SETS ((id), (v), ()), ROLLUP (id, v), CUBE (v)
SELECT DISTINCT ON (v, id) id, v FROM t ORDER BY v USING >, id
SELECT rank() OVER x FROM t WINDOW x AS (ORDER BY id ROWS 1 PRECEDING EXCLUDE TIES), v AS ()
SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY v) FROM t
SELECT * FROM t ORDER BY id OFFSET 1 ROW FETCH FIRST 2 ROWS WITH TIES
SELECT extract(year FROM at), substring(s FROM v FOR v), trim(BOTH 'x' FROM s) FROM t
SELECT overlay(s PLACING 'x' FROM v), position('x' IN s) FROM t WHERE id IS NOT DISTINCT FROM v
SELECT * FROM t WHERE id BETWEEN SYMMETRIC 1 AND 2 AND s NOT SIMILAR TO 'x' ESCAPE '!'
SELECT * FROM t WHERE s ILIKE ANY (ARRAY['a', 'b']) AND v ISNULL AND (id, v) <> (1, 2)
SELECT doc->'a'->>0, doc #>> '{a}', doc @? '$.a', doc ?| ARRAY['a'], list[1:2], list[:1] FROM t
SELECT at AT TIME ZONE 'UTC', at - interval '1' day, date '2020-01-01', s COLLATE "C" FROM t
SELECT v::double precision, CAST(v AS numeric(10, 2)), '{}'::character varying(3)[] FROM t
SELECT 1 OPERATOR(pg_catalog.+) v, @v, |/ v, v=-1, v*-1, make_interval(days => v) FROM t
SELECT CASE WHEN v > 0 THEN 'a' ELSE 'b' END, coalesce(v, 0), nullif(v, 0), greatest(v, 1) FROM t
SELECT xmlelement(NAME "from", xmlattributes(v AS where), s), s IS NFC NORMALIZED FROM t
SELECT x.* FROM t, XMLTABLE('/a' PASSING (s::xml) COLUMNS n int PATH 'n', v text) x
SELECT * FROM t, LATERAL jsonb_to_recordset(doc) AS r (a int, b text)
SELECT t.s, t.id, (t).v, (t.*)::text FROM t
SELECT twice(id), plain_sum(v), random(), now(), gen_random_uuid() FROM t GROUP BY id
SELECT uuid_generate_v4(), gen_salt('md5'), similarity(s, 'x'), s % 'x', s::citext = 'x' FROM t
SELECT hstore(t) -> 'id', v::positive FROM t
SELECT * FROM t WHERE id IN (1, 2, NULL, 3) AND (id, s) IN ((1, 'a'), (2, 'b'))
SELECT * FROM (VALUES (1, 'a'), (2, NULL), ((SELECT id FROM t), 'c'), (4, 'd')) x
VALUES (1), ((SELECT id FROM t))
SELECT 1 ORDER BY (SELECT id FROM t)
SELECT 1 LIMIT (SELECT id FROM t)
(SELECT 1) ORDER BY 1 OFFSET (SELECT id FROM t)
SELECT (ARRAY[1])[(SELECT id FROM t)]
SELECT * FROM generate_series(1, (SELECT id FROM t))
SELECT * FROM local TABLESAMPLE system ((SELECT id FROM t))
SELECT count(*) FILTER (WHERE EXISTS (TABLE t)) OVER (PARTITION BY (SELECT id FROM t))

-- What is quoted is not code, and the other way round.
SELECT 'a'||/* x -- */'b' FROM t
SELECT 'FROM u', $$ FROM u $$, $a$ $$ FROM u $a$, E'\' FROM u', 'a\' FROM t --' FROM u
SELECT 1 /* FROM u /* nested */ FROM u */ FROM t -- , u
SELECT E'a'
  '\' FROM u --' FROM t
SELECT 1 AS "FROM u", U&'\0041', B'1', X'f', N'a', 1.e1, .5 AS a$$ FROM t AS b$$
SELECT 1 AS from, 2 AS table, 3 select, 4 distinct FROM t

-- waits: t u
(TABLE t) UNION SELECT * FROM u
SELECT * FROM u WHERE EXISTS (TABLE t)
SELECT id FROM t INTERSECT ALL SELECT id FROM u EXCEPT VALUES (1), (2)
SELECT * FROM t JOIN u USING (v, id)
SELECT * FROM t JOIN u USING (v) AS j
SELECT * FROM t NATURAL FULL OUTER JOIN u
SELECT * FROM (t CROSS JOIN u) AS j (a, b)
SELECT * FROM ((t JOIN local ON true) LEFT JOIN (u JOIN local l ON true) ON true)
SELECT * FROM ((SELECT id FROM t) x JOIN u ON true)
SELECT * FROM local JOIN t JOIN u ON true ON true
SELECT * FROM t, LATERAL (SELECT * FROM u WHERE u.id = t.id) x
SELECT * FROM local JOIN t ON t.list = ARRAY[t.id, t.v], u
SELECT * FROM local JOIN t ON t.id IS DISTINCT FROM t.v, u
SELECT * FROM local JOIN t ON COLLATION FOR (t.s) = '', u
SELECT * FROM local JOIN t ON t.id = ANY (SELECT id FROM u)
SELECT * FROM local JOIN t ON CASE WHEN true THEN true END, u

-- A WITH query hides a table only where it is in scope.
WITH t AS (SELECT * FROM u) SELECT * FROM t, public.t x
WITH a AS (TABLE t), t AS (TABLE u) SELECT * FROM a, t
SELECT * FROM (WITH t AS (TABLE u) TABLE t) x, t
(WITH t AS (TABLE u) TABLE t) UNION ALL TABLE t
WITH "T" AS (TABLE u) SELECT * FROM "T", T x
-- waits: t
WITH t AS (SELECT * FROM t) SELECT * FROM t
WITH u AS MATERIALIZED (SELECT * FROM t) SELECT * FROM u WHERE id IN (SELECT id FROM u)
WITH u (a) AS NOT MATERIALIZED (SELECT id FROM t), w AS (TABLE u) SELECT * FROM w
WITH RECURSIVE u AS (SELECT id FROM t UNION SELECT id FROM u) SELECT * FROM u
WITH RECURSIVE a AS (TABLE u), u AS (TABLE t) SELECT * FROM a
WITH RECURSIVE u AS (SELECT id, v FROM t UNION SELECT id, v FROM u WHERE false)
  SEARCH DEPTH FIRST BY id, v SET o CYCLE id, v SET c USING path, w AS (TABLE u) SELECT * FROM w
WITH recursive AS (TABLE t) TABLE recursive

-- waits: t u w
WITH x AS (SELECT id FROM t) SELECT (SELECT max(id) FROM u) FROM x WHERE id NOT IN (SELECT id FROM w)

-- Names.
-- waits: T
SELECT * FROM "T"
-- waits: a"b
SELECT * FROM "a""b"
-- waits: Été
SELECT * FROM ÉTé
-- waits: 表
SELECT * FROM 表
-- waits: a$b
SELECT * FROM A$B
-- waits: n23456789012345678901234567890123456789012345678901234567890123
SELECT * FROM n23456789012345678901234567890123456789012345678901234567890123456789
-- waits: n2345678901234567890123456789012345678901234567890123456789012
SELECT * FROM n2345678901234567890123456789012345678901234567890123456789012é
-- waits: select
SELECT * FROM "select"
SELECT * FROM public.select
-- waits: rows unnest update values
SELECT * FROM update, values, rows, unnest
SELECT update.update, delete FROM (values JOIN rows ON true), unnest, update
-- waits: t top
SELECT top, qualify, sample, key FROM top, t
SELECT top.from FROM local JOIN top ON top.where = 1, t
-- waits: sales.orders
SELECT * FROM sales.orders
-- waits: twin
SELECT * FROM twin
-- waits: sales.twin
SELECT * FROM sales.twin

-- Statements around a query.
-- waits: t
DECLARE c CURSOR FOR TABLE t
declare "SQL_CUR1" scroll cursor with hold for select * from t
EXPLAIN ANALYZE SELECT * FROM t
EXPLAIN ANALYSE VERBOSE (SELECT * FROM t)
EXPLAIN (FORMAT json, "analyze" true) TABLE t
EXPLAIN (ANALYZE) CREATE TABLE x AS TABLE t
COPY t TO '/dev/null'
COPY BINARY public.t (id, v) TO '/dev/null'
COPY (SELECT * FROM t) TO '/dev/null' WITH (FORMAT csv, HEADER)
CREATE TABLE x AS SELECT * FROM t
CREATE TEMP TABLE IF NOT EXISTS x (a) WITH (fillfactor = 50) ON COMMIT DROP AS (TABLE t) WITH DATA
CREATE MATERIALIZED VIEW x AS SELECT * FROM t WITH DATA
CREATE TABLE x AS WITH no AS (TABLE t) SELECT * FROM no data
SELECT * INTO x FROM t
SELECT * INTO TEMP TABLE x FROM t
REFRESH MATERIALIZED VIEW frozen

-- No table.
-- waits: sleep
SELECT 1
SELECT 1 + 1, 'FROM t', now(), twice(2)
VALUES (1), (2)
SELECT * FROM generate_series(1, 3)
WITH t AS (SELECT 1) SELECT * FROM t
SELECT pg_sleep(0)
DECLARE c CURSOR FOR SELECT 1

-- waits: nothing
SELECT version()
select pg_catalog.version()
select current_schema()
SELECT current_user, current_database()
SELECT set_config('application_name', 'x', true)
SELECT pg_advisory_unlock_all()
SELECT current_setting('jit') AS cur, set_config('jit', 'off', true) AS new
SELECT pg_catalog.pg_is_in_recovery(), pg_backend_pid(), txid_current()
SELECT nextval('local_serial_id_seq')
SELECT 'int'::regtype::oid
SELECT * FROM local
SELECT * FROM pg_stat_activity, information_schema.schemata
SELECT * FROM local_serial_id_seq

-- since: 16
SELECT * FROM (SELECT 1_000, 0x1F FROM local)

-- waits: t
-- since: 17
SELECT j.* FROM t, JSON_TABLE(doc, '$[*]' COLUMNS (n FOR ORDINALITY, v int PATH '$.v')) j
SELECT JSON_OBJECT('a': v, 'b' VALUE s RETURNING jsonb), s IS JSON OBJECT WITH UNIQUE KEYS FROM t
SELECT JSON_ARRAY(SELECT id FROM t RETURNING jsonb)
SELECT JSON_VALUE(doc, '$.a' RETURNING int DEFAULT 0 ON ERROR), at AT LOCAL FROM t
