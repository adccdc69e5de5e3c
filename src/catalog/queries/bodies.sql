-- A function's body, as text or (after BEGIN ATOMIC) as a tree, and whether it has a search path of its own.
SELECT k.position, p.prosrc, coalesce(p.prosqlbody::text, ''),
       p.prosecdef OR coalesce(p.proconfig::text, '') ~ 'search_path'
FROM unnest($1::oid[]) WITH ORDINALITY k (oid, position)
     JOIN pg_proc p ON p.oid = k.oid
WHERE (SELECT lanname NOT IN ('c', 'internal') FROM pg_language WHERE oid = p.prolang)
