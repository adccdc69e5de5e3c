-- The shape of each table in $1, as JSON. Expressions are spelled out only if $2, since that takes
-- a lock on the table. OIDs from 16384 up are users' objects. Needs search_path = pg_catalog.
SELECT c.oid, jsonb_strip_nulls(jsonb_build_object(
    'oid', c.oid::int8,
    'name', jsonb_build_object('schema', n.nspname, 'name', c.relname),
    'namespace', n.oid::int8,
    'kind', c.relkind,
    'logged', c.relpersistence = 'p',
    'identity', c.relreplident,
    'file', c.relfilenode::int8,
    'locale', (TABLE locale),
    'in_extension', EXISTS (
        SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e' OFFSET 0),
    'partition_by', CASE WHEN $2 AND c.relkind = 'p' THEN pg_get_partkeydef(c.oid) END,
    'parents', ARRAY(SELECT inhparent::int8 FROM pg_inherits WHERE inhrelid = c.oid AND NOT inhdetachpending ORDER BY 1),
    'children', ARRAY(
        SELECT jsonb_build_object(
            'oid', child.oid::int8,
            'bound', CASE WHEN $2 THEN pg_get_expr(child.relpartbound, 0) END)
        FROM pg_inherits JOIN pg_class child ON child.oid = inhrelid
        WHERE inhparent = c.oid AND NOT inhdetachpending AND child.relpersistence <> 't'
        ORDER BY child.oid),
    'columns', ARRAY(
        SELECT jsonb_build_object(
            'number', a.attnum,
            'version', a.xmin::text::int8,
            'name', a.attname,
            'type_name', format_type(a.atttypid, a.atttypmod),
            'type_oid', a.atttypid::int8,
            'typmod', a.atttypmod,
            'collation', nullif(nullif(a.attcollation, t.typcollation), 0)::regcollation::text,
            'not_null', a.attnotnull AND NOT EXISTS (
                SELECT FROM pg_constraint
                WHERE conrelid = c.oid AND contype = 'n' AND conkey[1] = a.attnum
                  AND (NOT convalidated OR connoinherit AND c.relhassubclass)),
            'inherited', a.attinhcount > 0,
            'local', a.attislocal,
            'formula', (SELECT oid::int8 FROM pg_attrdef WHERE a.attgenerated <> '' AND adrelid = c.oid AND adnum = a.attnum),
            'virtual', a.attgenerated = 'v',
            'generated', CASE WHEN a.attgenerated <> '' THEN coalesce(
                (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE $2 AND adrelid = c.oid AND adnum = a.attnum),
                '') END)
        FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
        WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
        ORDER BY a.attnum),
    'indexes', ARRAY(
        SELECT jsonb_build_object(
            'oid', i.indexrelid::int8,
            'name', x.relname,
            'primary', i.indisprimary,
            'unique', i.indisunique,
            'immediate', i.indimmediate,
            'identity', i.indisreplident,
            'columns', CASE WHEN i.indexprs IS NULL AND i.indpred IS NULL THEN ARRAY(
                SELECT attname FROM unnest(i.indkey) WITH ORDINALITY k (attnum, place)
                JOIN pg_attribute USING (attnum)
                WHERE attrelid = c.oid AND place <= i.indnkeyatts ORDER BY place) END,
            'method', CASE WHEN $2 THEN (
                SELECT substr(whole, strpos(whole, ' ' || c.oid::regclass || ' USING ') + length(c.oid::regclass::text) + 2)
                FROM pg_get_indexdef(i.indexrelid) whole) ELSE '' END,
            'constraint_oid', (
                SELECT oid::int8 FROM pg_constraint WHERE conindid = i.indexrelid AND conrelid = c.oid AND contype IN ('p', 'u', 'x')),
            'constraint', (
                SELECT CASE WHEN $2 THEN pg_get_constraintdef(oid) ELSE '' END FROM pg_constraint
                WHERE conindid = i.indexrelid AND conrelid = c.oid AND contype IN ('p', 'u', 'x')))
        FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid
        WHERE i.indrelid = c.oid AND i.indisvalid AND i.indislive
        ORDER BY i.indexrelid),
    'extensions', ARRAY(
        SELECT DISTINCT jsonb_build_object('schema', s.nspname, 'name', e.extname)
        FROM (
            VALUES ('pg_class'::regclass, c.oid)
            UNION ALL SELECT 'pg_type'::regclass, unnest(used.types)
            UNION ALL SELECT * FROM unnest(named.classes, named.objects)
        ) needed (classid, objid)
        -- OFFSET keeps the planner from going through all the objects of every extension.
        CROSS JOIN LATERAL (SELECT refobjid FROM pg_depend
            WHERE (classid, objid, deptype) = (needed.classid, needed.objid, 'e') OFFSET 0) member
        JOIN pg_extension e ON e.oid = member.refobjid
        JOIN pg_namespace s ON s.oid = e.extnamespace
        ORDER BY 1),
    'collations', ARRAY(
        SELECT jsonb_build_object(
            'oid', l.oid::int8,
            'name', jsonb_build_object('schema', s.nspname, 'name', l.collname),
            'options', concat_ws(', ',
                'provider = ' || CASE l.collprovider WHEN 'i' THEN 'icu' WHEN 'b' THEN 'builtin' ELSE 'libc' END,
                'deterministic = ' || l.collisdeterministic,
                'locale = ' || quote_literal(coalesce(to_jsonb(l) ->> 'colllocale', to_jsonb(l) ->> 'colliculocale')),
                'rules = ' || quote_literal(to_jsonb(l) ->> 'collicurules'),
                'lc_collate = ' || quote_literal(l.collcollate),
                'lc_ctype = ' || quote_literal(l.collctype)))
        FROM pg_collation l JOIN pg_namespace s ON s.oid = l.collnamespace
        WHERE l.oid >= 16384 AND l.oid = ANY (ARRAY(
            SELECT attcollation FROM pg_attribute
            WHERE attrelid = ANY (c.oid || ARRAY(SELECT typrelid FROM pg_type WHERE oid = ANY (used.types)))
            UNION SELECT typcollation FROM pg_type WHERE oid = ANY (used.types)
            UNION SELECT rngcollation FROM pg_range WHERE rngtypid = ANY (used.types)
            UNION SELECT object FROM unnest(named.classes, named.objects) o (class, object)
            WHERE class = 'pg_collation'::regclass))
        ORDER BY l.oid),
    'types', ARRAY(
        SELECT jsonb_build_object(
            'oid', t.oid::int8,
            'name', jsonb_build_object('schema', s.nspname, 'name', t.typname),
            'kind', t.typtype,
            'body', CASE t.typtype
                WHEN 'd' THEN concat(
                    format_type(t.typbasetype, t.typtypmod),
                    ' COLLATE ' || nullif(t.typcollation, 0)::regcollation,
                    CASE WHEN t.typnotnull THEN ' NOT NULL' END)
                WHEN 'r' THEN (
                    SELECT concat(
                        'subtype = ', format_type(rngsubtype, NULL),
                        ', multirange_type_name = ', rngmultitypid::regtype,
                        ', collation = ' || nullif(rngcollation, 0)::regcollation,
                        CASE WHEN rngsubdiff::oid BETWEEN 1 AND 16383 THEN ', subtype_diff = ' || rngsubdiff END)
                    FROM pg_range WHERE rngtypid = t.oid)
                ELSE '' END,
            'members', ARRAY(
                SELECT jsonb_build_object('id', id, 'name', name, 'body', body) FROM (
                    SELECT oid::int8, enumlabel, '', enumsortorder::float8 FROM pg_enum WHERE enumtypid = t.oid
                    UNION ALL
                    SELECT attnum, attname,
                        concat(format_type(atttypid, atttypmod), ' COLLATE ' || nullif(attcollation, 0)::regcollation), attnum
                    FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped
                    UNION ALL
                    SELECT oid::int8, conname, pg_get_constraintdef(oid), oid::int8 FROM pg_constraint
                    WHERE contypid = t.oid AND contype = 'c' AND convalidated
                ) m (id, name, body, place) ORDER BY place))
        FROM unnest(used.types) WITH ORDINALITY u (oid, place)
        JOIN pg_type t USING (oid) JOIN pg_namespace s ON s.oid = t.typnamespace
        WHERE t.typtype IN ('e', 'd', 'c', 'r') AND NOT EXISTS (
            SELECT FROM pg_depend WHERE classid = 'pg_type'::regclass AND objid = t.oid AND deptype = 'e')
        ORDER BY u.place)
)) AS shape
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
-- The users' types that the columns are built from, each after those that it needs.
CROSS JOIN LATERAL (SELECT ARRAY(
    WITH RECURSIVE part (oid, depth) AS (
        SELECT atttypid, 0 FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND atttypid >= 16384
        UNION
        SELECT inner_type.oid, depth + 1 FROM part JOIN pg_type t USING (oid), LATERAL (
            VALUES (t.typelem), (t.typbasetype)
            UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0
            UNION ALL SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid
            UNION ALL SELECT rngtypid FROM pg_range WHERE rngmultitypid = t.oid
        ) inner_type (oid)
        WHERE inner_type.oid >= 16384)
    SELECT oid FROM part GROUP BY oid ORDER BY max(depth) DESC, oid) OFFSET 0) used (types)
-- What its indexes, generated columns and partition key call for.
CROSS JOIN LATERAL (
    SELECT array_agg(refclassid::regclass), array_agg(refobjid) FROM (
        VALUES ('pg_class'::regclass, c.oid)
        UNION ALL SELECT 'pg_class'::regclass, indexrelid FROM pg_index WHERE indrelid = c.oid
        UNION ALL SELECT 'pg_attrdef'::regclass, d.oid FROM pg_attrdef d
        JOIN pg_attribute ON (attrelid, attnum) = (d.adrelid, d.adnum) AND attgenerated <> '' WHERE d.adrelid = c.oid
    ) part (classid, objid) JOIN pg_depend USING (classid, objid)
    WHERE refclassid IN ('pg_collation'::regclass, 'pg_opclass'::regclass, 'pg_operator'::regclass, 'pg_proc'::regclass,
        'pg_ts_config'::regclass, 'pg_ts_dict'::regclass, 'pg_type'::regclass)
) named (classes, objects)
WHERE c.oid = ANY ($1::oid[])
