-- Statements of PL/pgSQL. Each is put in a function with the variables n, r, list and c, and an
-- argument. The format is that of queries.sql.

-- waits: nothing
NULL;
n := 1; n=-1; n:=-n; list[1] := 2; $1 := 3;
SELECT id INTO n FROM local;
INSERT INTO local VALUES (2) RETURNING id INTO n;
INSERT INTO t VALUES (2);
RAISE DEBUG 'cannot read from t: %', n; -- PERFORM FROM t;
FOR i IN 1..2 LOOP CONTINUE; END LOOP;
n := extract(day FROM now()); IF n IS DISTINCT FROM 1 THEN NULL; END IF;
DECLARE x t%ROWTYPE; y u.id%TYPE; z ALIAS FOR $1; BEGIN x.id := z; END;
GET DIAGNOSTICS n = ROW_COUNT;
PERFORM regexp_replace('a', '\s', E'\\');
WITH t AS (SELECT 1 AS id) SELECT id INTO n FROM t;

-- waits: t
n := (SELECT id FROM t);
n := id FROM t;
n = count(*) FROM over_t;
n:=-reads_t();
list[(SELECT id FROM t)] := 1;
list[1] = id FROM t;
SELECT 1 AS id INTO r; r.id := id FROM t;
SELECT INTO n id FROM t;
SELECT id, v INTO STRICT n, $1 FROM t;
SELECT id FROM local INTO n; SELECT l.id FROM local l INTO n, $1 JOIN t ON true;
SELECT * INTO r FROM ONLY t FOR UPDATE;
PERFORM FROM t;
PERFORM (TABLE over_function);
PERFORM 1 ### 1;
IF EXISTS (TABLE t) THEN NULL; END IF;
IF count(*) > 0 FROM t THEN NULL; END IF;
IF false THEN NULL; ELSIF (CASE WHEN true THEN reads_t() END) > 0 THEN NULL; END IF;
IF false THEN ELSEIF false THEN ELSE PERFORM FROM t; END IF;
CASE id FROM t WHEN 1 THEN NULL; END CASE;
CASE 1 WHEN 2, reads_t() THEN NULL; END CASE;
CASE WHEN false THEN NULL; WHEN true FROM t THEN NULL; END CASE;
CASE (SELECT a FROM local_codes) WHEN (SELECT b FROM local_codes) THEN NULL; END CASE;
WHILE false FROM t LOOP END LOOP;
<<again>> LOOP EXIT again WHEN true FROM t; END LOOP again;
FOR i IN 1..1 LOOP CONTINUE WHEN true FROM t; END LOOP;
FOR i IN id FROM t..2 LOOP END LOOP;
FOR i IN REVERSE 1..reads_t() LOOP END LOOP;
FOR i IN 1 .. 2 BY id FROM t LOOP END LOOP;
FOR r IN TABLE t LOOP END LOOP;
FOR n, $1 IN SELECT id, v FROM local UNION SELECT id, v FROM t ORDER BY 1 LOOP END LOOP;
FOR r IN UPDATE t SET v = 2 RETURNING * LOOP END LOOP;
FOREACH n SLICE 0 IN ARRAY ARRAY(SELECT id FROM t) LOOP END LOOP;
RETURN NEXT id FROM t;
RETURN QUERY SELECT id FROM t;
RETURN QUERY (WITH x AS (TABLE t) SELECT id FROM x);
RAISE DEBUG '% %', 1, id FROM t;
RAISE DEBUG '%', id FROM t USING HINT = 'a';
RAISE DEBUG USING MESSAGE := 'a', DETAIL = id FROM local JOIN t USING (id);
ASSERT true FROM t;
BEGIN ASSERT false, id FROM t; EXCEPTION WHEN assert_failure THEN END;
BEGIN n := 1 / 0; EXCEPTION WHEN SQLSTATE '22000' OR others THEN PERFORM FROM t; END;
OPEN c NO SCROLL FOR TABLE t; FETCH NEXT FROM c INTO r; CLOSE c;
OPEN c SCROLL FOR TABLE local; MOVE ABSOLUTE reads_t() IN c;
OPEN c FOR TABLE local; MOVE (SELECT id FROM t) FROM c;
DECLARE x CONSTANT int NOT NULL := id FROM t; BEGIN END;
DECLARE x numeric(5, 1)[] DEFAULT ARRAY[reads_t()]; BEGIN END;
DECLARE DECLARE x int; DECLARE y int=-reads_t(); BEGIN END;
DECLARE k CURSOR FOR TABLE t; BEGIN OPEN k; END;
DECLARE k NO SCROLL CURSOR (a int) IS SELECT FROM t; BEGIN FOR x IN k (1) LOOP END LOOP; END;
DECLARE k CURSOR (a int, b int) FOR SELECT a; BEGIN OPEN k (b := 1, a := reads_t()); END;
DECLARE x checked := 1; BEGIN END;
DECLARE x local_domains.id%TYPE := 1; BEGIN END;
DECLARE x local_domains%ROWTYPE; BEGIN x.id := 1; END;
DECLARE x mood := 'ok'; BEGIN n := x; END;
DECLARE get int; close int[]; BEGIN get := 1; close[1] := id FROM t; END;
<<inner>> DECLARE x int; BEGIN "inner".x := id FROM t; END inner;
INSERT INTO local_triggered VALUES (1);
WITH x AS (DELETE FROM t RETURNING id) INSERT INTO local SELECT id + 1 FROM x RETURNING id INTO n;
MERGE INTO local USING t ON false WHEN MATCHED THEN DELETE;
-- waits: t u w
IF true FROM t THEN FOR r IN TABLE local LOOP n := count(*) FROM u, w; END LOOP; END IF;

-- waits: all: function
EXECUTE 'TABLE t';
RETURN QUERY EXECUTE 'SELECT id FROM t';
OPEN c FOR EXECUTE 'TABLE t';
FOR r IN EXECUTE 'TABLE t' LOOP END LOOP;
FOR r IN EXPLAIN ANALYZE TABLE t LOOP END LOOP;
PERFORM query_to_xml('TABLE t', true, true, '');
CALL run();
DO 'BEGIN PERFORM FROM t; END';
SET LOCAL search_path = sales; PERFORM FROM twin;
PERFORM set_config('search' || '_path', 'sales', true); PERFORM FROM twin;
PERFORM U&"set_config"('search_path', 'sales', true); PERFORM FROM twin;
UPDATE U&"pg_settings" SET setting = 'sales' WHERE name = 'search_path'; PERFORM FROM twin;
CREATE TEMP VIEW u AS TABLE t; PERFORM FROM u;
DECLARE k CURSOR (a int, b int) FOR SELECT a; BEGIN OPEN k (1 FROM local, t); END;
