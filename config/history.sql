-- Keeps PRODUCT and INVENTORY in step, each with a history table for an ETL job to read.
-- It can be run again:
--
--     psql -h 127.0.0.1 -p 6543 freshgate -v ON_ERROR_STOP=1 -f config/history.sql
--
-- The source needs the two tables. To try it out, run config/history-source.sql there first.

CREATE REPLICATION SET IF NOT EXISTS ST00 WITH (timing = 'continuous');

-- Complete: the history starts with a copy of the table. Noncondensed: it gets a row for each
-- operation. Both images: a row has the values before the change, too.
ADD TABLE IF NOT EXISTS PRODUCT TO ST00
    WITH (history = 'PRODUCT_CCD', complete = true, condensed = false, image = 'both');
ADD TABLE IF NOT EXISTS INVENTORY TO ST00
    WITH (history = 'INVENTORY_CCD', complete = true, condensed = false, image = 'both');

SHOW TABLES;
