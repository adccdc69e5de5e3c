-- The rows of the catalog that listing.sql reads, each with the object that it tells of.
(
    SELECT CASE relkind WHEN 'c' THEN reltype ELSE c.oid END, part.xmin FROM pg_class c, LATERAL (
        SELECT c.xmin
        UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0
        UNION ALL SELECT xmin FROM pg_index WHERE indrelid = c.oid AND relkind = 'm') part
    WHERE c.oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm', 'c') AND relpersistence <> 't'
    UNION ALL SELECT ev_class, xmin FROM pg_rewrite WHERE oid >= 16384
    UNION ALL SELECT inhrelid, i.xmin FROM pg_inherits i JOIN pg_class c ON c.oid = inhrelid WHERE relkind IN ('r', 'p') AND relpersistence <> 't'
    UNION ALL SELECT polrelid, xmin FROM pg_policy
    UNION ALL SELECT t.oid, t.xmin FROM pg_type t WHERE oid >= 16384
        AND (typtype IN ('d', 'e', 'r') OR typtype = 'c' AND typrelid IN (SELECT oid FROM pg_class WHERE relkind = 'c'))
    UNION ALL SELECT enumtypid, xmin FROM pg_enum
    UNION ALL SELECT contypid, xmin FROM pg_constraint WHERE contypid >= 16384
    UNION ALL SELECT oid, xmin FROM pg_proc WHERE oid >= 16384
    UNION ALL SELECT refobjid, xmin FROM pg_depend
        WHERE refclassid = 'pg_proc'::regclass AND classid = ANY ('{pg_class, pg_attrdef, pg_constraint}'::regclass[])
    UNION ALL SELECT oprcode::oid, d.xmin FROM pg_operator o JOIN pg_depend d ON (refclassid, refobjid) = (o.tableoid, o.oid)
        WHERE o.oid >= 16384 AND classid = ANY ('{pg_class, pg_attrdef, pg_constraint}'::regclass[])
    UNION ALL SELECT oid, xmin FROM pg_operator WHERE oid >= 16384
    UNION ALL SELECT oid, xmin FROM pg_collation WHERE oid >= 16384
    UNION ALL SELECT oid, xmin FROM pg_cast WHERE oid >= 16384
    UNION ALL SELECT oid, xmin FROM pg_ts_dict WHERE oid >= 16384
    UNION ALL SELECT oid, xmin FROM pg_ts_config WHERE oid >= 16384
    UNION ALL SELECT mapcfg, xmin FROM pg_ts_config_map WHERE mapcfg >= 16384
    UNION ALL SELECT oid, xmin FROM pg_extension
    UNION ALL SELECT oid, xmin FROM pg_namespace WHERE NOT starts_with(nspname, 'pg_')
    UNION ALL SELECT objoid, xmin FROM pg_description WHERE objoid >= 16384
    UNION ALL SELECT objoid, xmin FROM pg_description WHERE objoid = 2200
    UNION ALL SELECT oid, xmin FROM pg_database WHERE datname = current_database()
) entries (oid, xmin)
