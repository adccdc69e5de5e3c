-- Rolls back the transaction that publishes a table, if others' DDL has come between the look at the
-- table and our lock on it, so that its UPDATEs would fail now.
DO $$
BEGIN
    IF (SELECT CASE relreplident
            WHEN 'f' THEN EXISTS (SELECT FROM ({publishers}) publishers
                WHERE against_full IS NOT NULL AND ({sets_identity} OR publication = '{name}'))
            ELSE NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisvalid
                AND (indisreplident OR relreplident = 'd' AND indisprimary AND indimmediate)) END
        FROM pg_class c WHERE oid = {table})
    THEN
        RAISE object_in_use USING MESSAGE = 'it was altered on the source as it was being published';
    END IF;
END $$
