-- Statements that change rows. The format is that of queries.sql.

-- waits: nothing
INSERT INTO local VALUES (2, 2), (3, DEFAULT), (4, -1) RETURNING *
INSERT INTO local AS l (id) VALUES (1) ON CONFLICT (id) DO UPDATE SET v = l.v + 1, s = excluded.s
INSERT INTO local_serial DEFAULT VALUES
INSERT INTO t VALUES (2)
UPDATE local SET v = 1, s = 'x' WHERE id = 1
DELETE FROM local
DELETE FROM local_triggered
DELETE FROM local_defaulted
COPY local FROM '/dev/null'
CREATE TABLE x AS SELECT 1
SELECT 1 INTO x
WITH t AS (SELECT 2) INSERT INTO local TABLE t

-- waits: t
INSERT INTO local SELECT id + 1 FROM t
INSERT INTO local (id) OVERRIDING USER VALUE (SELECT id + 1 FROM t)
INSERT INTO local TABLE t ON CONFLICT DO NOTHING
INSERT INTO local SELECT * FROM t ON CONFLICT (id) DO UPDATE SET v = 1, s = 'x'
INSERT INTO local VALUES ((SELECT id + 1 FROM t))
INSERT INTO local VALUES (1) ON CONFLICT (id) DO UPDATE SET v = (SELECT id FROM t)
INSERT INTO local WITH t AS (SELECT 2) TABLE t RETURNING (SELECT id FROM t)
INSERT INTO t VALUES (1) ON CONFLICT DO NOTHING
UPDATE t SET v = 2
UPDATE ONLY t x SET (v, s) = (2, 'x'), list[1] = 1 RETURNING id, v
UPDATE local SET v = t.v FROM t WHERE t.id = local.id
UPDATE local SET (v, s) = (SELECT v, s FROM t)
DELETE FROM t WHERE id = 1
DELETE FROM ONLY (t) AS x RETURNING id, v
DELETE FROM local USING t WHERE t.id = local.id
DELETE FROM local RETURNING (SELECT id FROM t)
WITH t AS (SELECT 1) UPDATE t SET v = 2
WITH t AS (SELECT 1) DELETE FROM t
WITH gone AS (DELETE FROM t RETURNING id) SELECT * FROM gone
WITH added AS (INSERT INTO local SELECT id + 1 FROM t RETURNING id) TABLE added
WITH delete AS (SELECT 1) UPDATE t SET v = 2
COPY (UPDATE t SET v = 2 RETURNING id) TO '/dev/null'
MERGE INTO local l USING t ON l.id = t.id WHEN MATCHED THEN UPDATE SET v = 1, s = 'x'
  WHEN NOT MATCHED THEN INSERT (id, v) VALUES (t.id, 1)
MERGE INTO t USING (VALUES (1)) x (id) ON t.id = x.id WHEN MATCHED THEN DO NOTHING
INSERT INTO local_guarded VALUES (1)

-- waits: t u
DELETE FROM local USING t, u
DELETE FROM local USING (t JOIN u USING (id, v))
UPDATE local SET v = 1 FROM t, u
MERGE INTO local USING t JOIN u USING (id) ON false WHEN MATCHED THEN DELETE
MERGE INTO local USING t ON false WHEN MATCHED AND EXISTS (TABLE u) THEN UPDATE SET v = 1, s = ''

-- waits: update
UPDATE update SET update = 1, set = delete
WITH update (id) AS (SELECT 1) UPDATE update SET id = update.update FROM update x, local

-- waits: u
INSERT INTO local_ruled VALUES (1)
-- waits: keys
INSERT INTO local_referring VALUES (1)
-- waits: referring
DELETE FROM local_referred

-- waits: t
INSERT INTO local_triggered VALUES (1)
INSERT INTO over_triggered VALUES (1)
INSERT INTO local_p VALUES (1)
COPY local_triggered FROM '/dev/null'
COPY local FROM '/dev/null' WHERE id = reads_t()
INSERT INTO local_defaulted DEFAULT VALUES
INSERT INTO local_domain_defaulted DEFAULT VALUES
INSERT INTO local_checked VALUES (1)
INSERT INTO local_domains VALUES (1)
