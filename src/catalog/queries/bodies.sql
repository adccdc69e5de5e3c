-- A function's body, as text or (after BEGIN ATOMIC) as a tree, and what bears on its search path.
SELECT k.position, l.lanname::text,
       -- SQL_ASCII may have bytes that are not UTF-8, and those must not fail the query.
       CASE WHEN octet_length(p.prosrc) <= 1048576 THEN convert_to(p.prosrc,
           CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END) END,
       coalesce(p.prosqlbody::text, ''),
       (SELECT substr(setting, 13) FROM unnest(p.proconfig) setting WHERE setting ~ '^search_path='),
       p.prosecdef OR EXISTS (
           SELECT FROM unnest(p.proconfig) setting WHERE setting ~ '^(role|session_authorization)='),
       l.lanname <> 'sql' OR current_setting('server_version_num')::int >= 180000,
       ARRAY(SELECT split_part(setting, '=', 1) FROM unnest(p.proconfig) setting),
       -- Writing a tree out locks its tables, so that is done only for one that calls set_config.
       CASE WHEN strpos(p.prosqlbody::text, ':funcid 2078 ') > 0 THEN convert_to(
           pg_get_function_sqlbody(p.oid),
           CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END) END
FROM unnest($1::oid[]) WITH ORDINALITY k (oid, position)
     JOIN pg_proc p ON p.oid = k.oid
     JOIN pg_language l ON l.oid = p.prolang
WHERE l.lanname NOT IN ('c', 'internal')
