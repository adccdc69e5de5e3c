-- Joins the coordinator and its workers. A superuser runs it with psql on the coordinator, in the
-- database app, after target.sql.
\getenv app_password APP_PASSWORD
\getenv sync_password SYNC_PASSWORD

SELECT citus_set_coordinator_host('target', 5432);
SELECT citus_add_node('worker1', 5432), citus_add_node('worker2', 5432);

-- The coordinator logs in to the workers as the role that it works for. Node 0 stands for all.
INSERT INTO pg_dist_authinfo (nodeid, rolename, authinfo)
SELECT 0, role, format('password=''%s''', regexp_replace(password, '[''\\]', '\\\&', 'g'))
FROM (VALUES ('sync', :'sync_password'), ('reader', :'app_password')) AS logins (role, password);

-- A worker gets the roles as it joins, but not these grants.
GRANT CREATE ON DATABASE app TO sync;
SELECT run_command_on_workers('GRANT SET ON PARAMETER session_replication_role TO sync');
