-- What only the catalog knows. The format is that of queries.sql.

-- waits: t
SELECT * FROM over_t
-- waits: t u
SELECT * FROM over_view
-- waits: w
SELECT * FROM counting
-- waits: p p1 p2 p21
SELECT * FROM p
SELECT * FROM over_p
-- waits: p2 p21
SELECT * FROM p2
-- waits: p1
SELECT * FROM p1
-- waits: child grandchild
SELECT * FROM local_parent
SELECT * FROM ONLY local_parent, local_parent x
-- waits: child
SELECT * FROM ONLY child
-- waits: guarded t
SELECT * FROM guarded
COPY guarded TO '/dev/null'

-- waits: nothing
SELECT * FROM ONLY local_parent
SELECT * FROM over_local
SELECT * FROM over_nothing
SELECT * FROM frozen
SELECT * FROM over_frozen
SELECT * FROM local_guarded
SELECT * FROM local_unguarded
SELECT * FROM local_triggered, local_ruled, local_defaulted, local_checked, local_referring
SELECT * FROM local_pairs, local_domains, local_codes
SELECT reverse(s), local.s FROM local
SELECT l.s FROM local l, unnest(l.list) n
SELECT * FROM local reads_t (a), (SELECT 1) plus (b), unnest(list) AS s (c)

-- waits: t
SELECT reads_t()
SELECT public.READS_T ()
SELECT "reads_t"()
SELECT stable_reads_t()
SELECT with_default()
SELECT * FROM rows_of_t()
SELECT * FROM local ORDER BY reads_t()
SELECT initcap(1)
SELECT sales.reverse(1)
SELECT (1).of_int
SELECT g.of_int FROM generate_series(1, 2) g
SELECT g.of_int FROM local, LATERAL unnest(ARRAY[1]) g
SELECT g.of_int FROM ROWS FROM (abs(1)) g
SELECT abs.of_int FROM (abs(1) CROSS JOIN local)
SELECT DISTINCT ON (id) reads_t() FROM local
SELECT 1 OPERATOR(pg_catalog.+) reads_t()
SELECT 1 ### 1
SELECT 1 OPERATOR(public.###) 1
SELECT reading_sum(id) FROM local
SELECT 1::checked
SELECT checked '1'
SELECT CAST(1 AS checked_again)
SELECT pair::int FROM local_pairs
SELECT CAST(x.pair AS integer) FROM local_pairs x
SELECT moods[1] + 1 FROM local_moods
SELECT a_mood() + 1
SELECT a = b FROM local_codes
SELECT a IN (b) FROM local_codes
SELECT nullif(a, b) FROM local_codes
SELECT * FROM over_function
SELECT * FROM over_operator
SELECT * FROM over_cast
SELECT * FROM over_domain
SELECT * FROM local_guarded_by_function
-- waits: t u
SELECT u.total FROM u
SELECT (u).total FROM u

-- waits: all: function
SELECT query_to_xml('TABLE t', true, true, '')
SELECT pg_catalog.table_to_xml('t', true, true, '')
SELECT * FROM ts_stat('SELECT to_tsvector(s) FROM t')
SELECT * FROM crosstab('SELECT id, v, v FROM t') AS x (a int, b int)
SELECT * FROM over_builtin

-- waits: all: do_or_call
DO 'BEGIN PERFORM * FROM t; END'
CALL run()

-- waits: all: unparsed
SELECT * FROM U&"\0074"
SELECT * FROM U&"!0074" UESCAPE '!'
