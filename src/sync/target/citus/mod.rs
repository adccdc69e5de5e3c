//! What is particular to a target that is the coordinator of a Citus cluster.
//!
//! The control schema and the history tables are ordinary tables of the coordinator. A batch or a load is
//! still one transaction there, which moves the cursors, and Citus carries it to the workers.
//!
//! - **Exactly once.** Each such transaction commits in two phases, and durably. The coordinator's commit
//!   then decides for the rows and the cursors alike. See [`join`].
//! - **Never stale.** That commit succeeds even if a worker misses the second phase, and goes on showing
//!   the old rows. So no watermark moves after a doubtful commit, or after a restart, before [`settle`].

mod commit;
mod findings;
pub mod fitness;
mod locks;
mod placement;
mod session;

pub use commit::{commit, settle};
pub use findings::findings;
pub use locks::blockers;
pub use placement::{
    around_gathering, distributed, distributing, distribution_of, provide, remade,
};
pub use session::{begin_reading, is_installed, join, run_ddl};
