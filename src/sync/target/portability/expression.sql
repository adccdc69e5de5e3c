-- What the expression $1, a pg_node_tree, depends on besides its row. 100 is the default collation.
WITH call AS (
    SELECT proname, prosrc, provolatile, lanname, extname, p.oid < 16384 AS is_builtin,
        found[2] <> '0' AS takes_text, found[2] = '100' AS by_default
    FROM regexp_matches($1, ' :(?:op)?funcid (\d+) [^{}]*:inputcollid (\d+)', 'g') found
    JOIN pg_proc p ON p.oid = found[1]::oid JOIN pg_language l ON l.oid = prolang
    LEFT JOIN pg_depend ON (classid, objid, deptype) = ('pg_proc'::regclass, p.oid, 'e')
    LEFT JOIN pg_extension e ON e.oid = refobjid
)
SELECT coalesce(jsonb_agg(DISTINCT aspect), '[]') FROM (
    SELECT aspect FROM call,
        -- There is no telling what a user's function does with a text.
        LATERAL (SELECT by_default AND NOT is_builtin AND extname IS NULL AND lanname <> 'internal') users (is_opaque),
        LATERAL (VALUES
            ('case', is_opaque OR extname = 'citext' AND proname <> 'citext' OR by_default AND (
                prosrc ~ '^(lower|upper|initcap|casefold)$|icn?like|regex' OR (proname, lanname) = ('substring', 'sql'))),
            ('order', is_opaque OR proname ~ '^(bt)?(jsonb|record)_?(lt|le|gt|ge|cmp|larger|smaller)$' OR by_default AND (
                proname ~ '^(bt)?(text|citext|bpchar|name|array|textname|nametext)_?(lt|le|gt|ge|cmp|larger|smaller|sort)(text|name)?$'
                OR proname = 'width_bucket')),
            ('words', is_opaque OR proname ~ '^(?!array_).*to_ts(vector|query)$|^ts_(headline|lexize)$'
                OR extname = 'pg_trgm'),
            ('bytes', is_opaque OR takes_text AND proname ~ '^(md5|digest|hmac|octet_length|bit_length|ascii|hash(text|bpchar).*)$'),
            ('oids', proname ~ '^hashenum'),
            ('session', provolatile <> 'i')
        ) aspects (aspect, applies)
    WHERE applies
    UNION ALL
    SELECT aspect FROM (VALUES
        ('order', '\{MINMAXEXPR [^{}]*:inputcollid 100 |:inputcollids \(o[ 0-9]* 100[ )]'),
        -- The column tableoid.
        ('oids', ':varattno -'),
        ('session', '\{SQLVALUEFUNCTION ')
    ) nodes (aspect, pattern)
    WHERE $1 ~ pattern
) found
