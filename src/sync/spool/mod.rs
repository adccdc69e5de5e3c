//! Where captured changes wait: in memory up to a budget, then on disk.
//!
//! The spool is disposable. Its files have no names, so they vanish with the process, and whatever
//! they had is streamed again from the acknowledged position.
//!
//! Adding to it never touches the disk, so it can be done under a lock. Capture calls [`Spool::spill`]
//! before it reads on, and that and the lanes' reads run off the runtime's threads.

mod buffer;
mod chunks;
mod meter;
mod part;
mod record;

pub use chunks::Spool;
pub use part::{Entries, Entry, Keys, OpenPart, Part, QueuedNotice, Slice};
pub use record::{Aborted, Heading};
