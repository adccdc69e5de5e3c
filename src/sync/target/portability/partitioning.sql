-- The expressions in the partition key of the table $1, and what its types make the choice of a
-- partition depend on. 100 is the default collation.
WITH RECURSIVE key AS (
    SELECT * FROM pg_partitioned_table WHERE partrelid = $1::text::regclass
), part (oid, collation_oid) AS (
    SELECT coalesce(atttypid, opcintype), CASE WHEN opcname LIKE '%\_pattern\_ops' THEN 0 ELSE k.collation_oid END
    FROM key CROSS JOIN unnest(partattrs::int2[], partclass::oid[], partcollation::oid[]) k (number, class, collation_oid)
    JOIN pg_opclass o ON o.oid = class LEFT JOIN pg_attribute ON (attrelid, attnum) = (partrelid, number)
    UNION
    SELECT inner_type.* FROM part JOIN pg_type t USING (oid), LATERAL (
        VALUES (t.typelem, collation_oid), (t.typbasetype, collation_oid)
        UNION ALL SELECT atttypid, attcollation FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0
        UNION ALL SELECT rngsubtype, rngcollation FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
    ) inner_type
)
SELECT '', coalesce(partexprs::text, ''), (
    SELECT coalesce(jsonb_agg(DISTINCT aspect), '[]') FROM part JOIN pg_type t USING (oid), LATERAL (VALUES
        ('case', typname = 'citext'),
        ('order', partstrat = 'r' AND (collation_oid = 100 OR typname = 'jsonb')),
        ('bytes', partstrat = 'h' AND (typcollation <> 0 OR typname = 'jsonb')),
        -- An enum is hashed by the OID of its label. Of an expression we know only the operator class.
        ('oids', partstrat = 'h' AND (typtype = 'e' OR typname IN ('anyenum', 'anyarray', 'record'))
            OR partstrat <> 'l' AND t.oid < 16384 AND typname LIKE 'reg%')
    ) aspects (aspect, applies) WHERE applies)
FROM key
