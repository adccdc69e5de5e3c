-- Users' operators, casts, domain checks and operator classes, unless their function is IMMUTABLE and in C.
SELECT 1::int8, h.*, (SELECT provolatile = 'i' FROM pg_proc WHERE oid = h.function)
FROM (
    -- An operator that shares its name with a built-in one is chosen only for an operand of its own
    -- type, as long as no built-in type can stand in for either operand.
    SELECT o.oprcode::oid, 'operator', o.oprname::text,
           CASE WHEN EXISTS (SELECT FROM pg_operator b WHERE b.oprname = o.oprname AND b.oid < 16384)
                 AND o.oprleft = o.oprright AND o.oprright >= 16384
                 AND (SELECT typtype <> 'd' FROM pg_type WHERE oid = o.oprright)
                 AND o.oprright NOT IN (
                     SELECT casttarget FROM pg_cast WHERE oid >= 16384 AND castcontext = 'i')
                THEN o.oprright END
    FROM pg_operator o WHERE o.oid >= 16384
    UNION ALL
    -- A cast for assignment also applies unasked, for one to the argument of WHERE or LIMIT.
    SELECT castfunc, CASE castcontext WHEN 'e' THEN 'conversion' ELSE 'implicit' END, NULL,
           CASE WHEN castsource >= 16384 THEN castsource WHEN casttarget >= 16384 THEN casttarget END
    FROM pg_cast WHERE oid >= 16384
    UNION ALL
    SELECT called[1]::oid, 'conversion', NULL, contypid
    FROM pg_constraint, regexp_matches(conbin::text, ':(?:op)?funcid (\d+)', 'g') called
    WHERE contypid >= 16384
    UNION ALL
    -- Sorting, grouping and indexes call these. Extensions leave theirs VOLATILE, but write them in C.
    SELECT m.function, 'implicit', NULL, CASE WHEN m.type >= 16384 THEN m.type END
    FROM (SELECT amproc::oid, amproclefttype FROM pg_amproc WHERE oid >= 16384
          UNION
          SELECT (SELECT oprcode::oid FROM pg_operator WHERE oid = amopopr), amoplefttype
          FROM pg_amop WHERE oid >= 16384) m (function, type)
    WHERE (SELECT lanname NOT IN ('c', 'internal') FROM pg_language
           WHERE oid = (SELECT prolang FROM pg_proc WHERE oid = m.function))
) h (function, cause, operator, type)
WHERE (SELECT provolatile <> 'i' OR p.oid >= 16384 AND (
           SELECT lanname NOT IN ('c', 'internal') FROM pg_language WHERE oid = prolang)
       FROM pg_proc p WHERE p.oid = h.function)
