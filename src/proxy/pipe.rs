//! One direction of a relay: bytes come in, and each message is passed on, dropped or replaced.
//!
//! A decision about a message needs only its header, so a message of any size flows through in
//! constant memory. Bytes that are passed on stay where they were read: the two buffers swap.

use bytes::BytesMut;

use super::spares::Spares;
use crate::pg::frame::{HEADER_BYTES, Header, InvalidLength};

/// The size of a buffer for short messages.
const SMALL_BYTES: usize = 4 * 1024;
/// The size of a buffer under a stream, and how far reading may run ahead of writing.
pub const LARGE_BYTES: usize = 64 * 1024;
/// A larger buffer has held one message, and goes with it.
const OVERSIZE_BYTES: usize = 8 * LARGE_BYTES;

thread_local! {
    static SPARES: Spares<BytesMut> = const { Spares::new() };
}

#[derive(Default)]
pub struct Pipe {
    /// Before `start` it is spent, before `cursor` it is to be passed on, after that undecided.
    input: BytesMut,
    start: usize,
    cursor: usize,
    /// How many bytes have been decided on since the beginning.
    position: u64,
    /// What is still to arrive of the last message decided on, and whether it is passed on.
    remainder: usize,
    passing: bool,
    /// How many undecided bytes it takes to decide.
    needed: usize,
    /// Whether a read has filled its buffer since the connection was last at rest.
    streaming: bool,
    output: BytesMut,
    written: usize,
    /// Our own messages, waiting for the end of one that is half passed on.
    deferred: BytesMut,
}

impl Pipe {
    /// Whether anything has come that [`Self::header`] has yet to see to.
    pub fn has_input(&self) -> bool {
        self.cursor < self.input.len()
    }

    /// The header of the next message, once all of the last one has come.
    pub fn header(&mut self) -> Result<Option<Header>, InvalidLength> {
        self.streaming |= self.input.len() >= SMALL_BYTES;
        if self.remainder > 0 {
            self.consume(self.remainder, self.passing);
            if self.remainder > 0 {
                return Ok(None);
            }
            let deferred = std::mem::take(&mut self.deferred);
            if !deferred.is_empty() {
                self.inject().extend_from_slice(&deferred);
            }
        }
        Header::peek(self.undecided())
    }

    /// What has arrived of the next message and those after it.
    pub fn undecided(&self) -> &[u8] {
        &self.input[self.cursor..]
    }

    /// Whether the next `count` bytes are here. If not, room is made for them.
    pub fn has(&mut self, count: usize) -> bool {
        self.needed = count;
        self.undecided().len() >= count
    }

    /// Whether the next `count` bytes fit in the buffer, with a read after them.
    pub fn has_room_for(&self, count: usize) -> bool {
        self.input.capacity() >= count + LARGE_BYTES
    }

    /// Moves the undecided bytes to a buffer that has just that room. Growing would double it.
    pub fn make_room_for(&mut self, count: usize) {
        self.commit();
        let mut input = BytesMut::with_capacity(count + LARGE_BYTES);
        input.extend_from_slice(self.undecided());
        (self.input, self.start, self.cursor) = (input, 0, 0);
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        self.input.capacity() + self.output.capacity()
    }

    /// The body of the next message, once all of it is here.
    pub fn body(&mut self, header: Header) -> Option<&[u8]> {
        let size = header.frame_bytes();
        self.has(size).then(|| &self.undecided()[HEADER_BYTES..size])
    }

    /// The place of the next message in the stream.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Passes on the next `count` bytes, now or as they come.
    pub fn pass(&mut self, count: usize) {
        self.consume(count, true);
    }

    /// Drops the next `count` bytes, now or as they come.
    pub fn discard(&mut self, count: usize) {
        self.consume(count, false);
    }

    pub fn consume(&mut self, count: usize, passing: bool) {
        let here = count.min(self.undecided().len());
        if !passing {
            self.commit();
            self.start += here;
        }
        self.cursor += here;
        self.position += here as u64;
        (self.remainder, self.passing, self.needed) = (count - here, passing, 0);
    }

    /// Where to put whole messages of our own.
    pub fn inject(&mut self) -> &mut BytesMut {
        self.commit();
        if self.remainder > 0 && self.passing {
            return &mut self.deferred;
        }
        provide(&mut self.output)
    }

    /// Moves what is to be passed on to the output.
    #[inline]
    fn commit(&mut self) {
        if self.cursor > self.start {
            self.move_passed();
        }
    }

    fn move_passed(&mut self) {
        let passed = self.cursor - self.start;
        if self.output.is_empty() && self.undecided().len() <= passed {
            std::mem::swap(&mut self.input, &mut self.output);
            if self.cursor < self.output.len() {
                provide(&mut self.input).extend_from_slice(&self.output[self.cursor..]);
            }
            self.output.truncate(self.cursor);
            (self.written, self.cursor) = (self.start, 0);
        } else {
            provide(&mut self.output).extend_from_slice(&self.input[self.start..self.cursor]);
        }
        self.start = self.cursor;
    }

    /// Whether the reader must pause.
    pub fn is_full(&self) -> bool {
        let unwritten = self.output.len() + self.cursor - self.start;
        unwritten >= LARGE_BYTES || self.undecided().len() >= self.needed.max(LARGE_BYTES)
    }

    /// Where to append what is read, unless it is full.
    pub fn room(&mut self) -> Option<&mut BytesMut> {
        self.commit();
        if self.is_full() {
            return None;
        }
        self.drop_spent();
        let undecided = self.undecided().len();
        let size = if self.streaming { LARGE_BYTES } else { SMALL_BYTES };
        let lacking = size.checked_sub(undecided).filter(|n| *n > 0).unwrap_or(LARGE_BYTES);
        provide(&mut self.input).reserve(lacking);
        Some(&mut self.input)
    }

    /// Call it after [`Self::commit`], and before adding to the input.
    fn drop_spent(&mut self) {
        if self.start > 0 && self.input.capacity() > OVERSIZE_BYTES && self.needed <= LARGE_BYTES {
            self.make_room_for(0);
        } else if self.start > 0 {
            let undecided = self.undecided().len();
            self.input.copy_within(self.start.., 0);
            self.input.truncate(undecided);
            (self.start, self.cursor) = (0, 0);
        }
    }

    /// Adds bytes that were not read from the socket, whether or not there is room.
    pub fn feed(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.commit();
            self.drop_spent();
            provide(&mut self.input).extend_from_slice(bytes);
        }
    }

    /// Whether no message is half passed on or half dropped.
    pub fn is_between_messages(&self) -> bool {
        self.remainder == 0
    }

    /// What there is to write.
    pub fn outgoing(&mut self) -> &[u8] {
        self.commit();
        &self.output[self.written..]
    }

    pub fn wrote(&mut self, count: usize) {
        self.written += count;
        if self.written == self.output.len() {
            self.output.clear();
            self.written = 0;
            if self.output.capacity() > OVERSIZE_BYTES {
                self.output = BytesMut::new();
            }
        }
    }

    /// Whether only short messages have passed since the last rest, and all are written.
    pub fn is_light(&self) -> bool {
        !self.streaming && self.output.is_empty()
    }

    /// Gives back the buffers that are empty. Large ones stay for the rest of a stream, until the
    /// connection `is_at_rest`.
    pub fn shrink(&mut self, is_at_rest: bool) {
        self.streaming &= !is_at_rest;
        if self.start == self.input.len() && release(&mut self.input, is_at_rest) {
            (self.start, self.cursor) = (0, 0);
        }
        if self.output.is_empty() {
            release(&mut self.output, is_at_rest);
        }
    }
}

/// Gives `buffer` memory, if it has none.
#[inline]
fn provide(buffer: &mut BytesMut) -> &mut BytesMut {
    if buffer.capacity() == 0 {
        *buffer = SPARES.with(Spares::take).unwrap_or_else(|| BytesMut::with_capacity(SMALL_BYTES));
    }
    buffer
}

/// True if `buffer` has gone, with what it held.
#[inline]
fn release(buffer: &mut BytesMut, even_if_large: bool) -> bool {
    match buffer.capacity() {
        0 => return false,
        SMALL_BYTES => {
            buffer.clear();
            SPARES.with(|spares| spares.give_back(std::mem::take(buffer)));
        }
        _ if even_if_large => *buffer = BytesMut::new(),
        _ => return false,
    }
    true
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::pg::frame;

    /// Drops messages whose tag is divisible by 3, and adds one of its own after each read.
    fn relay(stream: &[u8], reads: &[usize], write_bytes: usize) -> Result<Vec<u8>, InvalidLength> {
        let (mut pipe, mut out, mut rest) = (Pipe::default(), Vec::new(), stream);
        for read in reads.iter().cycle() {
            if rest.is_empty() && pipe.outgoing().is_empty() {
                break;
            }
            if let Some(room) = pipe.room().filter(|_| !rest.is_empty()) {
                room.extend_from_slice(rest.split_off(..*read.min(&rest.len())).unwrap());
                frame::put(pipe.inject(), 0, &[b"ours"]);
            }
            while let Some(header) = pipe.header()? {
                pipe.consume(header.frame_bytes(), header.tag % 3 != 0);
            }
            let count = pipe.outgoing().len().min(write_bytes);
            out.extend_from_slice(&pipe.outgoing()[..count]);
            pipe.wrote(count);
            pipe.shrink(read % 2 == 0);
        }
        Ok(out)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn messages_stay_whole_under_any_split(
            messages in vec((any::<u8>(), vec(any::<u8>(), 0..300)), 0..20),
            reads in vec(1..400usize, 1..8),
            write_bytes in 1..2000usize,
        ) {
            let mut stream = BytesMut::new();
            messages.iter().for_each(|(tag, body)| frame::put(&mut stream, *tag, &[body]));
            let mut out = BytesMut::from(&relay(&stream, &reads, write_bytes).unwrap()[..]);
            let mut arrived = Vec::new();
            while let Some(frame) = frame::Frame::split_from(&mut out, 300).unwrap() {
                arrived.extend((frame.tag != 0).then(|| (frame.tag, frame.body.to_vec())));
            }
            let passed: Vec<_> = messages.into_iter().filter(|(tag, _)| tag % 3 != 0).collect();
            prop_assert_eq!(arrived, passed);
            prop_assert!(out.is_empty());
        }

        #[test]
        fn garbage_is_judged_alike_under_any_split(
            garbage in vec(prop_oneof![Just(0), 0..8u8, any::<u8>()], 0..200),
            reads in vec(1..20usize, 1..8),
        ) {
            let whole = relay(&garbage, &[usize::MAX], usize::MAX);
            prop_assert_eq!(relay(&garbage, &reads, 7).is_ok(), whole.is_ok());
        }
    }

    #[test]
    fn what_is_fed_and_dropped_takes_no_memory() {
        let mut pipe = Pipe::default();
        for _ in 0..1000 {
            pipe.feed(&[0; 2 * SMALL_BYTES]);
            pipe.discard(2 * SMALL_BYTES);
            pipe.shrink(false);
        }
        assert!(pipe.bytes() < LARGE_BYTES, "{} bytes", pipe.bytes());
    }

    #[test]
    fn a_writer_that_stalls_stops_the_reader() {
        let mut pipe = Pipe::default();
        pipe.pass(usize::MAX);
        let mut taken = 0;
        while let Some(room) = pipe.room() {
            room.extend_from_slice(&[0; 1000]);
            taken += 1000;
            pipe.header().unwrap();
            assert!(taken <= 2 * LARGE_BYTES);
        }
    }
}
