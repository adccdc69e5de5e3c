-- What decides a role's rights, besides grants and policies.
SELECT k.position, r.rolsuper, r.rolsuper OR r.rolbypassrls,
       ARRAY(SELECT other.rolname::text FROM pg_roles other
             WHERE NOT r.rolsuper AND (other.oid >= 16384 OR other.rolname = 'pg_read_all_data'
                                       OR other.oid IN (SELECT unnest(polroles) FROM pg_policy))
               AND pg_has_role(r.oid, other.oid, 'USAGE')
             ORDER BY other.rolname)
FROM unnest($1::text[], $2::oid[]) WITH ORDINALITY k (name, oid, position)
     JOIN pg_roles r ON r.rolname = k.name::name
