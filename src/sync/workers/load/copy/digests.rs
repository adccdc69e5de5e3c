//! Finds the rows that only one of two tables has, by a digest of each row.
//!
//! A digest has 128 bits and a random key, so no two rows can be made to share one. The digests are
//! sorted into buckets in a file, and matched one bucket at a time.

use std::fmt;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use siphasher::sip128::SipHasher13;

/// With a billion rows in each table, a bucket takes 50 MB.
const BUCKETS: usize = 1024;
/// A bucket goes to the file in blocks of so many entries.
const BLOCK_ENTRIES: usize = 256;

/// A digest, the side, and the place.
type Entry = [u8; 23];

/// A row's `ctid`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place(pub u32, pub u16);

#[derive(Clone, Copy)]
pub enum Side {
    Source,
    Target,
}

/// The places of the rows that have no like on the other side, in order.
#[derive(Debug, Default, PartialEq)]
pub struct Differences {
    pub on_source: Vec<Place>,
    pub on_target: Vec<Place>,
}

pub struct Digests {
    hasher: SipHasher13,
    buckets: Vec<Bucket>,
    directory: PathBuf,
    /// With its size. It is made for the first block.
    file: Option<(File, u64)>,
}

#[derive(Clone, Default)]
struct Bucket {
    /// Where its blocks are in the file.
    blocks: Vec<u64>,
    rest: Vec<Entry>,
}

impl Digests {
    pub fn new(directory: PathBuf) -> Self {
        let hasher = SipHasher13::new_with_key(&rand::random());
        Self { hasher, buckets: vec![Bucket::default(); BUCKETS], directory, file: None }
    }

    /// This may wait for the disk.
    pub fn add(&mut self, side: Side, Place(page, item): Place, row: &[u8]) -> io::Result<()> {
        let (digest, mut entry) = (self.hasher.hash(row).as_u128(), Entry::default());
        entry[..16].copy_from_slice(&digest.to_be_bytes());
        entry[16] = side as u8;
        entry[17..21].copy_from_slice(&page.to_be_bytes());
        entry[21..].copy_from_slice(&item.to_be_bytes());
        let Bucket { blocks, rest } = &mut self.buckets[digest as usize % BUCKETS];
        rest.push(entry);
        if rest.len() == BLOCK_ENTRIES {
            let (file, size) = match &mut self.file {
                Some(file) => file,
                none => none.insert((tempfile::tempfile_in(&self.directory)?, 0)),
            };
            file.write_all_at(rest.as_flattened(), *size)?;
            blocks.push(*size);
            *size += rest.as_flattened().len() as u64;
            rest.clear();
        }
        Ok(())
    }

    /// `None` if there are more than `limit`. This may wait for the disk.
    pub fn differences(self, limit: usize) -> io::Result<Option<Differences>> {
        let mut found = Differences::default();
        for Bucket { blocks, rest: mut entries } in self.buckets {
            for (at, (file, _)) in blocks.into_iter().zip(self.file.iter().cycle()) {
                let mut block = [Entry::default(); BLOCK_ENTRIES];
                file.read_exact_at(block.as_flattened_mut(), at)?;
                entries.extend(block);
            }
            let digest = |entry: &Entry| entry.first_chunk().copied().map(u128::from_be_bytes);
            entries.sort_unstable_by_key(|entry| (digest(entry), entry[16]));
            for alike in entries.chunk_by(|a, b| digest(a) == digest(b)) {
                let (source, target) =
                    alike.split_at(alike.partition_point(|it| it[16] == Side::Source as u8));
                let pairs = source.len().min(target.len());
                found.on_source.extend(source[pairs..].iter().map(place));
                found.on_target.extend(target[pairs..].iter().map(place));
            }
            if found.on_source.len() + found.on_target.len() > limit {
                return Ok(None);
            }
        }
        found.on_source.sort_unstable();
        found.on_target.sort_unstable();
        Ok(Some(found))
    }
}

fn place(&[.., a, b, c, d, e, f]: &Entry) -> Place {
    Place(u32::from_be_bytes([a, b, c, d]), u16::from_be_bytes([e, f]))
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({},{})", self.0, self.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare(source: &[u32], target: &[u32], limit: usize) -> Option<[Vec<u32>; 2]> {
        let mut digests = Digests::new(std::env::temp_dir());
        for (side, rows) in [(Side::Source, source), (Side::Target, target)] {
            for (at, row) in (0..).zip(rows) {
                digests.add(side, Place(at, 1), &row.to_be_bytes()).unwrap();
            }
        }
        let Differences { on_source, on_target } = digests.differences(limit).unwrap()?;
        let rows =
            |of: &[u32], places: Vec<Place>| places.iter().map(|it| of[it.0 as usize]).collect();
        Some([rows(source, on_source), rows(target, on_target)])
    }

    #[test]
    fn rows_that_repeat_are_paired_one_by_one() {
        assert_eq!(compare(&[1, 1, 1, 2, 3], &[3, 3, 1, 4, 2], 4), Some([vec![1, 1], vec![3, 4]]));
        assert_eq!(compare(&[1, 1, 1, 2, 3], &[3, 3, 1, 4, 2], 3), None);
    }

    #[test]
    fn many_rows_go_through_the_file() {
        let (source, target) = (Vec::from_iter(0..200_000), Vec::from_iter((2..200_001).rev()));
        assert_eq!(compare(&source, &target, 3), Some([vec![0, 1], vec![200_000]]));
    }
}
