-- This database's default collation and encoding, as JSON. The catalog's columns differ by version.
SELECT jsonb_build_object(
    'provider', datlocprovider,
    'locale', coalesce(to_jsonb(d) ->> 'datlocale', to_jsonb(d) ->> 'daticulocale'),
    'rules', to_jsonb(d) ->> 'daticurules',
    'collate', datcollate,
    'ctype', datctype,
    'encoding', pg_encoding_to_char(d.encoding),
    'searches_by_provider', current_setting('server_version_num')::int >= 180000)
FROM pg_database d WHERE datname = current_database()
