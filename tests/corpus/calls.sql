-- Calls of functions that are judged by their bodies. The format is that of queries.sql.

-- waits: nothing
SELECT one()
SELECT one() FROM local

-- waits: t
SELECT atomic_writes()
SELECT takes_checked(1)
SELECT gives_checked()
SELECT * FROM over_gives_checked
SELECT as_field(1)
SELECT converts(pair) FROM local_pairs
-- waits: t u
SELECT own_default()
-- waits: u w
SELECT ping(2)
SELECT overloaded(1)
-- waits: p p1 p2 p21 t u
SELECT atomic_reads()

-- waits: twin
SELECT twins()
UPDATE local_twinned SET v = 1
-- waits: sales.twin
SELECT sales_twins()
SELECT nested_twins()
-- waits: sales.twin twin
SELECT twins(), nested_twins()
SELECT users_twins()
SELECT owners_twins()
SELECT roles_twins()
SELECT later_twins()
DECLARE c CURSOR FOR SELECT twins()
REFRESH MATERIALIZED VIEW frozen_twins
INSERT INTO local_twinned VALUES (1)
DELETE FROM local_cascading

-- waits: all: function
SELECT dynamic()
SELECT over_dynamic() FROM u
SELECT fetches(NULL)
SELECT atomic_sets()
SELECT set_config('search_path', 'sales', true), twins()
SELECT (TABLE over_settings), twins()
