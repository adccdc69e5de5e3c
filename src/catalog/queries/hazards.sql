-- Users' operators, casts and domain checks whose function is not IMMUTABLE.
SELECT 1::int8, h.*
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
) h (function, cause, operator, type)
WHERE (SELECT provolatile <> 'i' FROM pg_proc WHERE oid = h.function)
