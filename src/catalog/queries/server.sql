-- What every answer of this database depends on. The catalog's columns differ by version.
SELECT 1::int8,
       concat_ws(' ', current_setting('server_version_num')::int / 10000, encoding, datlocprovider,
                 datcollate, datctype, to_jsonb(d) ->> 'datlocale', to_jsonb(d) ->> 'daticulocale',
                 to_jsonb(d) ->> 'daticurules', pg_database_collation_actual_version(oid)),
       (extract(epoch FROM pg_conf_load_time()) * 1e6)::int8,
       has_function_privilege('public', 'pg_show_all_settings()', 'EXECUTE')
FROM pg_database d WHERE datname = current_database()
