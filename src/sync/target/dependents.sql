-- The statements that drop what --schema full has made and what depends on the given objects, the
-- outermost first, each with the catalog and OID of what it drops. $1 and $2 are those of the given
-- objects. With $3, the types of tables count too: their rows' and their columns'. With $4, policies may
-- go. What is not ours is not listed, and so makes one of these statements fail, or the caller's own.
WITH RECURSIVE given (classid, objid) AS (
    SELECT * FROM unnest($1::oid[], $2::oid[])
    UNION
    SELECT 'pg_class'::regclass, inhrelid FROM given JOIN pg_inherits ON (classid, objid) = ('pg_class'::regclass, inhparent)
), column_type (oid) AS (
    SELECT atttypid FROM given JOIN pg_attribute ON (classid, objid) = ('pg_class'::regclass, attrelid)
    WHERE $3 AND atttypid >= 16384
    UNION
    SELECT inner_type.oid FROM column_type JOIN pg_type t USING (oid), LATERAL (
        VALUES (typelem), (typbasetype) UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid
    ) inner_type (oid) WHERE inner_type.oid >= 16384
), reached (classid, objid, depth) AS (
    SELECT *, 0 FROM (TABLE given UNION SELECT 'pg_type'::regclass, oid FROM column_type) roots
    UNION
    SELECT whole.classid, whole.objid, depth + 1
    FROM reached JOIN pg_depend d ON (refclassid, refobjid) = (reached.classid, reached.objid)
    -- A view depends through its rule.
    LEFT JOIN pg_rewrite rule ON (d.classid, d.objid) = ('pg_rewrite'::regclass, rule.oid) AND rulename = '_RETURN'
    LEFT JOIN pg_class c ON (d.classid, d.objid) = ('pg_class'::regclass, c.oid),
    LATERAL (SELECT CASE WHEN rule.oid IS NULL THEN d.classid ELSE 'pg_class'::regclass END,
        coalesce(ev_class, d.objid)) whole (classid, objid)
    WHERE (whole.classid, whole.objid) <> (reached.classid, reached.objid) AND depth < 200
      -- A table stays, so what depends on it is not in the way. The rows of a materialized view can go.
      AND (c.relkind IS NULL OR c.relkind NOT IN ('r', 'p')
        OR c.relnamespace = 'freshgate'::regnamespace AND c.relname LIKE 'sync\_rows\_%')
      AND ($3 OR depth > 0 OR d.classid <> 'pg_type'::regclass OR deptype <> 'i')
)
SELECT statement, classid::oid, objid FROM (SELECT classid, objid, max(depth) AS depth FROM reached GROUP BY 1, 2 HAVING min(depth) > 0) found,
    LATERAL pg_identify_object(classid, objid, 0) it, LATERAL (
        SELECT format('DROP %s %s', upper(type), identity) FROM freshgate.sync_objects
        WHERE (catalog, target) = (classid, objid) AND type <> 'table'
          AND (type <> 'type' OR NOT EXISTS (SELECT FROM freshgate.sync_tables WHERE definition -> 'shape' -> 'types'
            @> jsonb_build_array(jsonb_build_object('name', record -> 'key' -> 'name'))))
        UNION ALL
        SELECT 'DROP TABLE ' || identity WHERE type = 'table'
        UNION ALL
        SELECT 'DROP POLICY ' || identity FROM pg_policy p JOIN freshgate.sync_objects ON (catalog, target) = ('pg_class'::regclass, polrelid)
        WHERE $4 AND (classid, objid) = (p.tableoid, p.oid) AND record -> 'policies' ? polname
        UNION ALL
        -- The source's index or check, which calls a function that is made anew. Indexes are built again.
        SELECT 'DROP INDEX ' || identity FROM pg_index i JOIN pg_class x ON x.oid = indexrelid
        JOIN freshgate.sync_tables ON target = indrelid
        WHERE (classid, objid) = (x.tableoid, x.oid) AND NOT x.relispartition
          AND (i.indexprs IS NOT NULL OR i.indpred IS NOT NULL) AND 'pg_class'::regclass <> ALL ($1)
          AND definition -> 'shape' -> 'indexes' @> jsonb_build_array(jsonb_build_object('name', x.relname))
          AND NOT EXISTS (SELECT FROM pg_constraint WHERE conindid = x.oid)
        UNION ALL
        SELECT 'DROP INDEX ' || identity
        WHERE type = 'index' AND obj_description(objid, 'pg_class') = $5::text AND 'pg_class'::regclass <> ALL ($1)
        UNION ALL
        SELECT format('ALTER DOMAIN %s DROP CONSTRAINT %I', contypid::regtype, conname) FROM pg_constraint k
        WHERE (classid, objid) = (k.tableoid, k.oid) AND 'pg_class'::regclass <> ALL ($1)
          AND obj_description(contypid, 'pg_type') LIKE $5::text || '%'
    ) dropping (statement)
ORDER BY depth DESC, statement LIKE 'DROP INDEX%' DESC, statement
