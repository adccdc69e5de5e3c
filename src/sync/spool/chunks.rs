//! Chunks of queued changes, and moving them to disk.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Weak, mpsc};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::meter::{Charge, Meter};

/// A file takes no more chunks past this size. Its space is freed when its last chunk is.
const FILE_BYTES: u64 = 16 << 20;

/// A disk that takes longer over one round of writes counts as stalled.
const DISK_PATIENCE: Duration = Duration::from_secs(2);

/// Closing a file frees its blocks. One thread does that for all, so a stalled disk holds only that one.
static CLOSER: LazyLock<mpsc::Sender<Option<File>>> = LazyLock::new(|| {
    let (closer, files) = mpsc::channel();
    let thread = std::thread::Builder::new().name("spool-closer".into());
    // Without the thread, a file is closed where it is sent.
    thread.spawn(move || files.into_iter().for_each(drop)).ok();
    closer
});

pub struct Spool {
    dir: PathBuf,
    budget_bytes: u64,
    /// Bytes in memory: of chunks, and of buffers' ends that are not yet chunks.
    pub(super) resident: Meter,
    pub(super) loose: Meter,
    on_disk: Meter,
    overflow: Mutex<Overflow>,
    /// The file that is being filled.
    file: Mutex<Weak<SpoolFile>>,
}

/// The chunks that are over the budget and still in memory.
#[derive(Default)]
struct Overflow {
    chunks: Vec<Weak<Mutex<Place>>>,
    /// Why the last round of writes failed.
    failure: Option<String>,
    /// When the round began that is under way. It goes on if its caller is dropped.
    writing_since: Option<Instant>,
}

struct SpoolFile {
    /// `None` only while this is dropped.
    file: Option<File>,
    size: Mutex<Charge>,
}

/// Bytes that are no longer written to.
#[derive(Clone)]
pub struct Chunk(Arc<Mutex<Place>>);

#[derive(Clone)]
enum Place {
    Resident(Bytes),
    Spilled { file: Arc<SpoolFile>, offset: u64, length: usize },
}

impl Spool {
    pub fn new(dir: PathBuf, budget_bytes: u64) -> Arc<Self> {
        let (resident, loose, on_disk, overflow, file) = Default::default();
        Arc::new(Self { dir, budget_bytes, resident, loose, on_disk, overflow, file })
    }

    pub fn disk_bytes(&self) -> u64 {
        self.on_disk.get()
    }

    /// Whether so many buffers have loose ends that they should all be sealed.
    pub fn is_crowded(&self) -> bool {
        self.loose.get() > self.budget_bytes / 2
    }

    /// Why nothing more should be queued: memory is used up and the disk takes nothing.
    pub fn fault(&self) -> Option<String> {
        let Overflow { chunks, failure, writing_since } = &*self.overflow.lock();
        let is_stalled = writing_since.is_some_and(|since| since.elapsed() >= DISK_PATIENCE);
        let cause = if is_stalled { "the disk has stalled" } else { failure.as_deref()? };
        let is_short = || self.resident.get() >= self.budget_bytes / 2;
        (is_short() && chunks.iter().any(|chunk| chunk.strong_count() > 0))
            .then(|| format!("cannot write the spool in {:?}: {cause}", self.dir))
    }

    /// Checks that the directory takes files.
    pub async fn try_out(self: &Arc<Self>) -> io::Result<()> {
        let spool = Arc::clone(self);
        // If it stalls, that shows when it is needed.
        let trial = timeout(DISK_PATIENCE, spawn_blocking(move || spool.create_file().map(drop)));
        trial.await.unwrap_or(Ok(Ok(())))?
    }

    /// Moves the chunks that are over the budget to disk. A failure or a stall loses nothing: they
    /// stay in memory until a later call, and [`Self::fault`] says so.
    pub async fn spill(self: &Arc<Self>) -> io::Result<()> {
        let (spool, chunks) = match &mut *self.overflow.lock() {
            Overflow { chunks, writing_since: since @ None, .. } if !chunks.is_empty() => {
                *since = Some(Instant::now());
                (Arc::clone(self), chunks.clone())
            }
            _ => return Ok(()),
        };
        let write_all = move || {
            let mut live = chunks.iter().filter_map(Weak::upgrade);
            let failed = live.try_for_each(|chunk| spool.write(&chunk)).err();
            let Overflow { chunks: left, failure, writing_since } = &mut *spool.overflow.lock();
            *writing_since = None;
            let is_resident = |chunk: Arc<Mutex<_>>| matches!(*chunk.lock(), Place::Resident(_));
            left.retain(|chunk| chunk.upgrade().is_some_and(is_resident));
            *failure = failed.map(|error| error.to_string());
        };
        let written = timeout(DISK_PATIENCE, spawn_blocking(write_all)).await;
        Ok(written.unwrap_or(Ok(()))?)
    }

    /// With `may_spill`, the bytes go to disk if they are over the budget.
    pub(super) fn store(&self, bytes: Vec<u8>, may_spill: bool) -> Chunk {
        struct Charged(Box<[u8]>, #[expect(dead_code, reason = "held for its Drop")] Charge);
        impl AsRef<[u8]> for Charged {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        let charge = self.resident.charge(bytes.len());
        let place = Place::Resident(Bytes::from_owner(Charged(bytes.into(), charge)));
        let chunk = Arc::new(Mutex::new(place));
        if may_spill && self.resident.get() > self.budget_bytes {
            self.overflow.lock().chunks.push(Arc::downgrade(&chunk));
        }
        Chunk(chunk)
    }

    fn write(&self, chunk: &Mutex<Place>) -> io::Result<()> {
        fail::fail_point!("spool-write", |_| Err(io::ErrorKind::StorageFull.into()));
        // Only calls of `spill` wait for this lock.
        let mut current = self.file.lock();
        let Place::Resident(bytes) = chunk.lock().clone() else { return Ok(()) };
        let open = current.upgrade().filter(|file| file.size.lock().bytes < FILE_BYTES);
        let file = open.map_or_else(|| self.create_file(), Ok)?;
        let offset = file.size.lock().bytes;
        file.open().write_all_at(&bytes, offset)?;
        file.size.lock().add(bytes.len());
        *current = Arc::downgrade(&file);
        *chunk.lock() = Place::Spilled { file, offset, length: bytes.len() };
        Ok(())
    }

    fn create_file(&self) -> io::Result<Arc<SpoolFile>> {
        std::fs::create_dir_all(&self.dir)?;
        let file = Some(tempfile::tempfile_in(&self.dir)?);
        Ok(Arc::new(SpoolFile { file, size: Mutex::new(self.on_disk.charge(0)) }))
    }
}

impl SpoolFile {
    fn open(&self) -> &File {
        self.file.as_ref().expect("a file is open until it is dropped")
    }
}

impl Drop for SpoolFile {
    /// The last chunk often goes under a lock.
    fn drop(&mut self) {
        CLOSER.send(self.file.take()).ok();
    }
}

impl Chunk {
    pub async fn read(&self) -> io::Result<Bytes> {
        let place = self.0.lock().clone();
        match place {
            Place::Resident(bytes) => Ok(bytes),
            Place::Spilled { file, offset, length } => {
                let mut bytes = vec![0; length];
                let read = move || file.open().read_exact_at(&mut bytes, offset).map(|()| bytes);
                Ok(spawn_blocking(read).await??.into())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_stall_is_a_fault_even_if_nobody_waited_for_the_write() {
        let dir = tempfile::tempdir().unwrap();
        let spool = Spool::new(dir.path().into(), 1);
        let _chunk = spool.store(vec![0; 100], true);
        let _stall = spool.file.lock();
        assert!(spool.spill().now_or_never().is_none());
        std::thread::sleep(DISK_PATIENCE);
        assert!(spool.fault().is_some_and(|fault| fault.contains("stalled")));
    }
}
