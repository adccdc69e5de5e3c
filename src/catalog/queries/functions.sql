-- Functions and procedures by name in any schema, or by OID.
SELECT k.position, p.oid, n.nspname::text, p.proname::text, p.provolatile = 'i',
       x.extname::text,
       p.pronargs >= 1 AND p.pronargs - p.pronargdefaults <= 1,
       p.provariadic <> 0
           OR (SELECT typtype IN ('c', 'd', 'p') FROM pg_type WHERE oid = p.proargtypes[0]) IS TRUE
           OR p.proargtypes[0] IN (
               SELECT c.casttarget FROM pg_cast c JOIN pg_type t ON t.oid = c.castsource
               WHERE c.oid >= 16384 AND c.castcontext = 'i' AND t.typtype = 'c') IS TRUE,
       (SELECT ARRAY[aggtransfn, aggfinalfn, aggcombinefn, aggserialfn, aggdeserialfn,
                     aggmtransfn, aggminvtransfn, aggmfinalfn]::oid[]
        FROM pg_aggregate WHERE p.oid >= 16384 AND aggfnoid = p.oid),
       CASE WHEN p.oid >= 16384 THEN p.proargdefaults::text END,
       p.prokind = 'p',
       (SELECT lanname IN ('c', 'internal') FROM pg_language WHERE oid = p.prolang),
       -- Many of PostGIS's functions read its spatial_ref_sys, though they are IMMUTABLE.
       (SELECT extconfig FROM pg_extension WHERE extname = 'postgis' AND x.extname ~ '^postgis'),
       p.provolatile = 'v',
       CASE WHEN p.prosecdef THEN pg_get_userbyid(p.proowner)::text END,
       CASE WHEN p.proacl IS NOT NULL AND (p.oid < 16384 OR x.extname IS NOT NULL) THEN ARRAY(
           SELECT grantee::regrole::text FROM aclexplode(p.proacl) WHERE grantee <> p.proowner ORDER BY 1)::text END,
       CASE WHEN p.oid >= 16384 THEN coalesce(p.proallargtypes, p.proargtypes) || p.prorettype END
FROM unnest($1::text[], $2::oid[]) WITH ORDINALITY k (name, oid, position),
     LATERAL (
         SELECT * FROM pg_proc WHERE proname = k.name::name
         UNION ALL
         SELECT * FROM pg_proc WHERE oid = k.oid
     ) p
     JOIN pg_namespace n ON n.oid = p.pronamespace
     LEFT JOIN LATERAL (
         SELECT x.extname FROM pg_depend d JOIN pg_extension x ON x.oid = d.refobjid
         WHERE p.oid >= 16384 AND d.classid = 'pg_proc'::regclass AND d.objid = p.oid
           AND d.deptype = 'e' LIMIT 1
     ) x ON true
