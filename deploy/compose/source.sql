-- Prepares a source with least privilege. A superuser runs it with psql, in the database app.
\getenv app_password APP_PASSWORD
\getenv sync_password SYNC_PASSWORD

-- The application, with a table to try. On a real source, this is there already.
CREATE ROLE shop LOGIN PASSWORD :'app_password';
GRANT CREATE ON SCHEMA public TO shop;
CREATE TABLE orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, item text NOT NULL);
ALTER TABLE orders OWNER TO shop;

CREATE ROLE sync LOGIN REPLICATION PASSWORD :'sync_password';
-- For its publications.
GRANT CREATE ON DATABASE app TO sync;
-- Only a table's owner may publish it.
GRANT shop TO sync;
