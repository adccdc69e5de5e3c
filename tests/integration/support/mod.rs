//! What the tests stand on: real PostgreSQL servers and the real `freshgate` binary.
//!
//! ```ignore
//! let pair = Pair::start().await;
//! let source = pair.source.connect().await;
//! source.run("CREATE TABLE t (id int PRIMARY KEY)").await;
//! let freshgate = pair.freshgate().tables("public.*").start().await;
//! freshgate.wait_until_active().await;
//! source.run("INSERT INTO t VALUES (1)").await;
//! assert_eq!(freshgate.waiting_client(30).await.value("SELECT count(*) FROM t").await, "1");
//! ```
//!
//! Everything here panics with the cause instead of returning an error, and cleans up on drop.

mod api;
mod background;
mod browser;
mod cluster;
mod couple;
mod eventually;
mod pooler;
mod program;
mod relay;
mod sql;

pub use api::Api;
pub use background::Background;
pub use browser::browse;
pub use cluster::{Cluster, ClusterBuilder, Pair, Paused, programs};
pub use couple::Couple;
pub use eventually::{eventually, eventually_within, in_time};
pub use pooler::Pooler;
pub use program::{Freshgate, FreshgateBuilder, binary, program, released, try_get};
pub use relay::Relay;
pub use rustix::process::Signal;
pub use sql::{Output, Sql, connect, psql, run_command, try_connect};
