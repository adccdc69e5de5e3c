-- Prepares a target with least privilege. A superuser runs it with psql, in the database app.
\getenv app_password APP_PASSWORD
\getenv sync_password SYNC_PASSWORD

CREATE ROLE sync LOGIN PASSWORD :'sync_password';
-- For its control schema, and for the tables.
GRANT CREATE ON DATABASE app TO sync;
GRANT CREATE ON SCHEMA public TO sync;
-- Only for tables that you give triggers or foreign keys here, so that those do not fire for applied changes.
GRANT SET ON PARAMETER session_replication_role TO sync;

-- On Citus, this lets it finish at once what a crash has left half committed.
SELECT format('GRANT EXECUTE ON FUNCTION %s TO sync', oid::regprocedure)
FROM pg_proc WHERE proname = 'recover_prepared_transactions' \gexec

-- It may read each table that Freshgate makes in public, and write none.
CREATE ROLE reader LOGIN PASSWORD :'app_password';
ALTER DEFAULT PRIVILEGES FOR ROLE sync IN SCHEMA public GRANT SELECT ON TABLES TO reader;

-- Its members may use the console and the dashboard.
CREATE ROLE freshgate_admin;
