//! Where captured changes wait: in memory up to a budget, then on disk.
//!
//! The spool is disposable. Its files have no names, so they vanish with the process, and whatever
//! they held is streamed again from the acknowledged position.

mod part;
mod record;
mod tape;
mod visibility;

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

pub use part::{Entries, Entry, OpenPart, Part, Told};
pub use record::{Aborted, Heading, RowOp};
pub use visibility::Visibility;

/// A file takes no more chunks past this size. Its space is freed when its last chunk is.
const FILE_BYTES: u64 = 16 << 20;

pub struct Spool {
    dir: PathBuf,
    budget_bytes: u64,
    /// Bytes in memory: of chunks, and of tapes' ends that are not yet chunks.
    resident: Meter,
    loose: Meter,
    on_disk: Meter,
    writer: Mutex<Writer>,
}

#[derive(Default)]
struct Writer {
    file: Weak<SpoolFile>,
    fault: Option<String>,
}

struct SpoolFile {
    file: File,
    size: Mutex<Charge>,
}

/// Bytes that are no longer written to.
#[derive(Clone)]
enum Chunk {
    Resident(Bytes),
    Spilled { file: Arc<SpoolFile>, offset: u64, length: usize },
}

impl Spool {
    pub fn new(dir: PathBuf, budget_bytes: u64) -> Arc<Self> {
        let (resident, loose, on_disk) = Default::default();
        Arc::new(Self { dir, budget_bytes, resident, loose, on_disk, writer: Mutex::default() })
    }

    pub fn disk_bytes(&self) -> u64 {
        self.on_disk.get()
    }

    /// Whether so many tapes have loose ends that they should all be sealed.
    pub fn is_crowded(&self) -> bool {
        self.loose.get() > self.budget_bytes / 2
    }

    /// Why nothing more should be queued: memory is used up and the disk takes nothing.
    pub fn fault(&self) -> Option<String> {
        self.writer.lock().fault.as_ref()?;
        let has_room = self.resident.get() < self.budget_bytes / 2;
        if has_room || self.spill(&[0; tape::CHUNK_BYTES]).is_some() {
            self.writer.lock().fault = None;
        }
        self.writer.lock().fault.clone()
    }

    /// Checks that the directory takes files.
    pub fn try_out(&self) -> io::Result<()> {
        self.create_file().map(drop)
    }

    /// A failure to write loses nothing: the bytes stay in memory, and [`Self::fault`] says so.
    fn store(&self, bytes: Vec<u8>) -> Chunk {
        let fits = self.resident.get() + bytes.len() as u64 <= self.budget_bytes;
        (!fits).then(|| self.spill(&bytes)).flatten().unwrap_or_else(|| self.keep(bytes))
    }

    fn keep(&self, bytes: Vec<u8>) -> Chunk {
        struct Charged(Box<[u8]>, #[expect(dead_code, reason = "held for its Drop")] Charge);
        impl AsRef<[u8]> for Charged {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        let charge = self.resident.charge(bytes.len());
        Chunk::Resident(Bytes::from_owner(Charged(bytes.into(), charge)))
    }

    fn spill(&self, bytes: &[u8]) -> Option<Chunk> {
        let mut writer = self.writer.lock();
        let open = writer.file.upgrade().filter(|file| file.size.lock().bytes < FILE_BYTES);
        match open.map_or_else(|| self.create_file(), Ok).and_then(|file| file.append(bytes)) {
            Ok((file, offset)) => {
                writer.file = Arc::downgrade(&file);
                Some(Chunk::Spilled { file, offset, length: bytes.len() })
            }
            Err(error) => {
                writer.fault = Some(format!("cannot write the spool in {:?}: {error}", self.dir));
                None
            }
        }
    }

    fn create_file(&self) -> io::Result<Arc<SpoolFile>> {
        std::fs::create_dir_all(&self.dir)?;
        let file = tempfile::tempfile_in(&self.dir)?;
        Ok(Arc::new(SpoolFile { file, size: Mutex::new(self.on_disk.charge(0)) }))
    }
}

impl SpoolFile {
    fn append(self: Arc<Self>, bytes: &[u8]) -> io::Result<(Arc<Self>, u64)> {
        fail::fail_point!("spool-write", |_| Err(io::ErrorKind::StorageFull.into()));
        let offset = self.size.lock().bytes;
        self.file.write_all_at(bytes, offset)?;
        self.size.lock().add(bytes.len());
        Ok((self, offset))
    }
}

impl Chunk {
    fn read(&self) -> io::Result<Bytes> {
        match self {
            Self::Resident(bytes) => Ok(bytes.clone()),
            Self::Spilled { file, offset, length } => {
                let mut bytes = vec![0; *length];
                file.file.read_exact_at(&mut bytes, *offset)?;
                Ok(bytes.into())
            }
        }
    }
}

/// A sum of live [`Charge`]s.
#[derive(Clone, Default)]
struct Meter(Arc<AtomicU64>);

struct Charge {
    meter: Meter,
    bytes: u64,
}

impl Meter {
    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    fn charge(&self, bytes: usize) -> Charge {
        let mut charge = Charge { meter: self.clone(), bytes: 0 };
        charge.add(bytes);
        charge
    }
}

impl Charge {
    fn add(&mut self, bytes: usize) {
        self.bytes += bytes as u64;
        self.meter.0.fetch_add(bytes as u64, Relaxed);
    }

    fn clear(&mut self) {
        self.meter.0.fetch_sub(std::mem::take(&mut self.bytes), Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.clear();
    }
}
