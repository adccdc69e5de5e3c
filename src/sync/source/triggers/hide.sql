-- Makes our schema, all in it and our event triggers members of the extension plpgsql if `hidden`, or
-- ends that. pg_dump leaves members out, and only a superuser could restore an event trigger.
--
-- A DROP that reached a member by CASCADE would drop plpgsql. So whatever a member depends on is a
-- member too, which PostgreSQL refuses to drop; the schema joins first and leaves last.
--
-- From 18 on, pg_dump also lists the notices' entry in their publication, which no restore and no
-- pg_upgrade could run without the table. ALTER EXTENSION does not take such an entry, so we write its
-- row of pg_depend ourselves. A second row ties it to the language `internal`, which cannot be
-- dropped: a CASCADE that reaches the entry then fails.
DECLARE
    own_schema oid := (SELECT oid FROM pg_namespace WHERE nspname = '{name}');
    entry oid := (SELECT m.oid FROM pg_publication_rel m JOIN pg_publication p ON p.oid = prpubid
        WHERE pubname = '{name}_notices' AND prrelid = to_regclass('information_schema.{name}_notices'));
    is_entry_hidden boolean := EXISTS (SELECT FROM pg_depend
        WHERE (classid, objid, deptype) = ('pg_publication_rel'::regclass, entry, 'e'));
    member record;
BEGIN
    IF hidden AND entry IS NOT NULL AND NOT is_entry_hidden THEN
        INSERT INTO pg_depend (classid, objid, objsubid, refclassid, refobjid, refobjsubid, deptype)
        SELECT 'pg_publication_rel'::regclass, entry, 0, tableoid, oid, 0, kind::"char" FROM (
            SELECT tableoid, oid, 'e' FROM pg_extension WHERE extname = 'plpgsql'
            UNION ALL SELECT tableoid, oid, 'i' FROM pg_language WHERE lanname = 'internal') owners (tableoid, oid, kind);
    ELSIF NOT hidden AND is_entry_hidden THEN
        DELETE FROM pg_depend WHERE (classid, objid) = ('pg_publication_rel'::regclass, entry) AND deptype IN ('e', 'i');
    END IF;
    FOR member IN
        WITH RECURSIVE ours (classid, objid) AS (
            VALUES ('pg_namespace'::regclass::oid, own_schema)
            UNION SELECT d.classid, d.objid FROM ours JOIN pg_depend d ON (refclassid, refobjid) = (ours.classid, ours.objid)
            WHERE deptype = 'n' AND d.classid = ANY (CASE ours.classid
                WHEN 'pg_namespace'::regclass THEN '{pg_proc, pg_type}'::regclass[] ELSE '{pg_event_trigger}' END))
        SELECT type, identity FROM ours, pg_identify_object(classid, objid, 0)
        WHERE own_schema IS NOT NULL AND hidden <> EXISTS (SELECT FROM pg_depend d
            WHERE (d.classid, d.objid, deptype) = (ours.classid, ours.objid, 'e'))
          -- An old snapshot might show only some of the members.
          AND current_setting('transaction_isolation') = 'read committed'
        ORDER BY (type = 'schema') <> hidden
    LOOP
        EXECUTE format('ALTER EXTENSION plpgsql %s %s %s', CASE WHEN hidden THEN 'ADD' ELSE 'DROP' END, member.type, member.identity);
    END LOOP;
END
