-- The target's type named $1, spelled as shape.sql spells the source's. $2 marks it as ours.
SELECT t.oid, typtype::text AS kind, typnotnull AS not_null,
    CASE typtype
        WHEN 'd' THEN concat(format_type(typbasetype, typtypmod), ' COLLATE ' || nullif(typcollation, 0)::regcollation)
        WHEN 'r' THEN (SELECT format_type(rngsubtype, NULL) FROM pg_range WHERE rngtypid = t.oid)
    END AS base,
    ARRAY(SELECT name FROM (
        SELECT enumlabel::text, enumsortorder FROM pg_enum WHERE enumtypid = t.oid
        UNION ALL SELECT attname, attnum FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped
        UNION ALL SELECT conname, 0 FROM pg_constraint WHERE contypid = t.oid
    ) m (name, place) ORDER BY place) AS members,
    ARRAY(SELECT concat(format_type(atttypid, atttypmod), ' COLLATE ' || nullif(attcollation, 0)::regcollation)
        FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped ORDER BY attnum) AS attributes,
    obj_description(t.oid, 'pg_type') IS NOT DISTINCT FROM $2::text AS is_ours,
    EXISTS (SELECT FROM pg_depend
        WHERE refclassid = 'pg_type'::regclass AND refobjid IN (t.oid, t.typarray) AND deptype = 'n') AS is_used
FROM pg_type t WHERE t.oid = to_regtype($1)
