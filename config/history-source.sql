-- The source's side of history.sql.

CREATE TABLE IF NOT EXISTS product (
    product_id integer PRIMARY KEY,
    name       varchar(80) NOT NULL,
    price      numeric(10, 2) NOT NULL
);
CREATE TABLE IF NOT EXISTS inventory (
    product_id integer REFERENCES product,
    warehouse  varchar(20),
    quantity   integer NOT NULL,
    PRIMARY KEY (product_id, warehouse)
);

INSERT INTO product VALUES (1, 'Kettle', 24.90), (2, 'Toaster', 39.00) ON CONFLICT DO NOTHING;
INSERT INTO inventory VALUES (1, 'North', 12), (2, 'North', 3), (2, 'South', 7) ON CONFLICT DO NOTHING;
