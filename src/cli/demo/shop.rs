//! The demo's shop: its customers, and the tour that reads it with and without the register.

use std::time::{Duration, Instant};

use tokio::time::MissedTickBehavior;
use tokio_postgres::{Client, Error, NoTls};

use crate::cli::say;

pub const ORDERS_PER_SECOND: u32 = 50;

const SET_REGISTER: &str = "SET CURRENT QUERY WAITFORDATA = 120.0";
const RAISE_PRICES: &str = "UPDATE products SET price = price + 1";
const READ_PRICE: &str = "SELECT price::text FROM products WHERE id = 1";
/// A read without the register can be fresh by luck, so the tour tries again.
const PRICE_RISES: usize = 5;
const READ_BACKS: usize = 200;
const READING_PAUSE: Duration = Duration::from_millis(50);

pub async fn connect(url: &str) -> Result<Client, Error> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

pub async fn create(source: &Client) -> Result<(), Error> {
    source.batch_execute(include_str!("shop.sql")).await
}

/// Places orders until one fails.
pub async fn keep_ordering(source: &Client) -> Result<(), Error> {
    let mut pace = tokio::time::interval(Duration::from_secs(1) / ORDERS_PER_SECOND);
    pace.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        pace.tick().await;
        place_order(source).await?;
    }
}

async fn place_order(source: &Client) -> Result<i64, Error> {
    source.query_one("SELECT place_order()", &[]).await?.try_get(0)
}

/// The tour's last part: an application that knows nothing of Freshgate.
pub async fn use_one_connection(routed_url: &str) -> Result<(), Error> {
    say("\n3. We do the same on one connection to the routed port, and set nothing:\n");
    let client = connect(routed_url).await?;
    let find = client.prepare("SELECT FROM orders WHERE id = $1").await?;
    let on_target = async || -> Result<usize, Error> {
        let route = client.query_typed_one("SHOW freshgate.last_route", &[]).await?;
        Ok(usize::from(route.try_get::<_, &str>(0)? == "target"))
    };
    let (mut missing, mut writes, mut reads) = (0, 0, 0);
    for _ in 0..READ_BACKS {
        let order = place_order(&client).await?;
        writes += 1 - on_target().await?;
        missing += usize::from(client.query_opt(&find, &[&order]).await?.is_none());
        reads += on_target().await?;
    }
    say(format!(
        "   {writes} writes ran on the source, {reads} reads on the target   {missing} of {READ_BACKS} missing"
    ));
    Ok(())
}

/// A writer on the source, and two readers on the proxy.
pub struct Tour {
    source: Client,
    plain: Client,
    waiting: Client,
}

impl Tour {
    /// Returns once the shop is loaded: the first waiting read sees to that.
    pub async fn begin(source_url: &str, proxy_url: &str) -> Result<Self, Error> {
        let (source, plain, waiting) =
            tokio::try_join!(connect(source_url), connect(proxy_url), connect(proxy_url))?;
        waiting.batch_execute(SET_REGISTER).await?;
        waiting.batch_execute("SELECT FROM customers, products, orders LIMIT 1").await?;
        Ok(Self { source, plain, waiting })
    }

    pub async fn raise_prices(&self) -> Result<(), Error> {
        let price = async |client: &Client| -> Result<String, Error> {
            client.query_typed_one(READ_PRICE, &[]).await?.try_get(0)
        };
        for rise in 1..=PRICE_RISES {
            let products = self.source.execute(RAISE_PRICES, &[]).await?;
            let (plain, waiting) =
                tokio::try_join!(timed(price(&self.plain)), timed(price(&self.waiting)))?;
            let truth = price(&self.source).await?;
            if plain.0 == truth && rise < PRICE_RISES {
                continue;
            }
            say(format!(
                "1. All {products} prices rise on the source. Product 1 now costs {truth}."
            ));
            say("   At once, we ask the proxy for its price:\n");
            for (register, (answer, took)) in [("0.0", plain), ("120.0", waiting)] {
                let verdict = if answer == truth { "fresh" } else { "STALE" };
                say(format!(
                    "   WAITFORDATA = {register:<5}   {answer}  {verdict}   in {took:.1?}"
                ));
            }
            break;
        }
        Ok(())
    }

    pub async fn read_orders_back(&self) -> Result<(), Error> {
        say("\n2. We place an order on the source and at once look for it through the proxy:\n");
        for (register, reader) in [("0.0", &self.plain), ("120.0", &self.waiting)] {
            let find = reader.prepare("SELECT FROM orders WHERE id = $1").await?;
            let (mut missing, mut times) = (0, Vec::new());
            for _ in 0..READ_BACKS {
                let order = place_order(&self.source).await?;
                let (found, took) = timed(reader.query_opt(&find, &[&order])).await?;
                missing += usize::from(found.is_none());
                times.push(took);
            }
            let median = *times.select_nth_unstable(READ_BACKS / 2).1;
            say(format!(
                "   WAITFORDATA = {register:<5}   {missing:>3} of {READ_BACKS} missing   \
                 median {median:.1?}"
            ));
        }
        Ok(())
    }

    /// Gives the dashboard waits to show. Whoever stops synchronization means these reads to fail.
    pub async fn keep_reading(&self) -> Result<(), Error> {
        loop {
            match self.waiting.batch_execute("SELECT max(id) FROM orders").await {
                Err(error) if error.is_closed() => return Err(error),
                _ => tokio::time::sleep(READING_PAUSE).await,
            }
        }
    }
}

async fn timed<T>(read: impl Future<Output = Result<T, Error>>) -> Result<(T, Duration), Error> {
    let started = Instant::now();
    Ok((read.await?, started.elapsed()))
}
