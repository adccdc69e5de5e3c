-- The target's type named $1, spelled as shape.sql spells the source's.
SELECT t.oid, typtype::text AS kind, typnotnull AS not_null,
    CASE typtype
        WHEN 'd' THEN concat(format_type(typbasetype, typtypmod), ' COLLATE ' || nullif(typcollation, 0)::regcollation)
        WHEN 'r' THEN concat(
            'subtype = ', format_type(rngsubtype, NULL), ', collation = ' || nullif(rngcollation, 0)::regcollation)
        ELSE '' END AS base,
    rngmultitypid::regtype::text AS multirange,
    ARRAY(SELECT objid::regprocedure::text FROM pg_depend
        WHERE (classid, refclassid, deptype) = ('pg_proc'::regclass, 'pg_type'::regclass, 'i')
          AND refobjid IN (t.oid, rngmultitypid)) AS constructors,
    ARRAY(SELECT name FROM (
        SELECT enumlabel::text, enumsortorder FROM pg_enum WHERE enumtypid = t.oid
        UNION ALL SELECT attname, attnum FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped
    ) m (name, place) ORDER BY place) AS members,
    ARRAY(SELECT concat(format_type(atttypid, atttypmod), ' COLLATE ' || nullif(attcollation, 0)::regcollation)
        FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped ORDER BY attnum) AS attributes,
    coalesce(obj_description(t.oid, 'pg_type'), '') AS comment,
    EXISTS (SELECT FROM pg_depend
        WHERE refclassid = 'pg_type'::regclass AND deptype = 'n' AND refobjid IN (
            t.oid, t.typarray, rngmultitypid, (SELECT typarray FROM pg_type WHERE oid = rngmultitypid))
          AND (classid, objid) NOT IN (SELECT 'pg_constraint'::regclass, oid FROM pg_constraint WHERE contypid = t.oid)
          AND NOT EXISTS (SELECT FROM pg_depend part
            WHERE (part.classid, part.objid, part.deptype) = (pg_depend.classid, pg_depend.objid, 'i')
              AND part.refobjid IN (t.oid, rngmultitypid))) AS is_used
FROM pg_type t LEFT JOIN pg_range ON rngtypid = t.oid WHERE t.oid = to_regtype($1)
