CREATE TABLE customers (
    id   integer PRIMARY KEY,
    name text NOT NULL,
    city text NOT NULL
);

CREATE TABLE products (
    id    integer PRIMARY KEY,
    name  text NOT NULL,
    price numeric(8, 2) NOT NULL,
    sold  integer NOT NULL DEFAULT 0
);

CREATE TABLE orders (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    customer_id integer NOT NULL REFERENCES customers,
    product_id  integer NOT NULL REFERENCES products,
    quantity    integer NOT NULL,
    placed_at   timestamptz NOT NULL DEFAULT now()
);

INSERT INTO customers
SELECT n, 'Customer ' || n, (ARRAY['Lagos', 'Lima', 'Lisbon', 'Osaka', 'Oslo'])[n % 5 + 1]
FROM generate_series(1, 1000) AS n;

INSERT INTO products (id, name, price)
SELECT n, (ARRAY['Kettle', 'Lamp', 'Teapot', 'Umbrella'])[n % 4 + 1] || ' no. ' || n, 9 + n % 90
FROM generate_series(1, 10000) AS n;

-- These are not synchronized, so that there is something to add in the dashboard.
CREATE SCHEMA marketing;
CREATE TABLE marketing.campaigns AS
SELECT n AS id, 'Campaign ' || n AS name FROM generate_series(1, 40) AS n;
CREATE TABLE marketing.subscribers AS
SELECT n AS id, 'reader' || n || '@example.com' AS email FROM generate_series(1, 100000) AS n;
CREATE TABLE marketing.clicks (campaign_id integer, clicked_at timestamptz);
ALTER TABLE marketing.campaigns ADD PRIMARY KEY (id);
ALTER TABLE marketing.subscribers ADD PRIMARY KEY (id);

ANALYZE customers, products, marketing.campaigns, marketing.subscribers;

-- The target gets this too, and the function below.
CREATE VIEW sales_by_city AS
SELECT city, count(*) AS orders, sum(quantity * price) AS revenue
FROM orders JOIN customers ON customers.id = customer_id JOIN products ON products.id = product_id
GROUP BY city;

-- Sells something to somebody, and returns the order's number.
CREATE FUNCTION place_order(product integer DEFAULT 1 + floor(random() * 10000))
RETURNS bigint LANGUAGE sql AS $$
    WITH sale AS (
        UPDATE products SET sold = sold + 1 WHERE id = product RETURNING id
    )
    INSERT INTO orders (customer_id, product_id, quantity)
    SELECT 1 + floor(random() * 1000), id, 1 FROM sale
    RETURNING id
$$;
