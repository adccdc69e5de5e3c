//! A relay on loopback that lengthens the round trip to a server.
//!
//! It sleeps in threads, because tokio's timer counts whole milliseconds. A sleep ends late and the
//! relay takes time of its own, so the delay is adjusted until a round trip measures right.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::report::Samples;
use crate::wire::Wire;

/// Each direction has at most this many reads in flight, of at most this size.
const MAX_CHUNKS: usize = 256;
const CHUNK_BYTES: usize = 64 * 1024;
const ADJUSTMENTS: usize = 3;
const PINGS: usize = 21;

pub struct Delay {
    port: u16,
    one_way_nanos: Arc<AtomicU64>,
}

impl Delay {
    pub fn to(upstream: u16, round_trip: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let wanted = round_trip.as_nanos() as f64;
        let one_way_nanos = Arc::new(AtomicU64::new((wanted / 2.0) as u64));
        let delay = Self { port: listener.local_addr().unwrap().port(), one_way_nanos };
        let alive = Arc::downgrade(&delay.one_way_nanos);
        thread::spawn(move || {
            while let (Ok((client, _)), Some(nanos)) = (listener.accept(), alive.upgrade()) {
                let one_way = Duration::from_nanos(nanos.load(Relaxed));
                let Ok(server) = TcpStream::connect(("127.0.0.1", upstream)) else { continue };
                carry(client.try_clone().unwrap(), server.try_clone().unwrap(), one_way);
                carry(server, client, one_way);
            }
        });
        for _ in 0..ADJUSTMENTS {
            let excess = ping(delay.port).as_nanos() as f64 - wanted;
            let one_way = delay.one_way_nanos.load(Relaxed) as f64 - excess / 2.0;
            delay.one_way_nanos.store(one_way as u64, Relaxed);
        }
        delay
    }

    pub fn port(&self) -> u16 {
        self.port
    }
}

impl Drop for Delay {
    /// Wakes the accepting thread, which then finds its owner gone.
    fn drop(&mut self) {
        self.one_way_nanos = Arc::default();
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

/// The median time of an empty query.
pub fn ping(port: u16) -> Duration {
    let (mut wire, mut times) = (Wire::open(port), Samples::default());
    for _ in 0..PINGS {
        let began = Instant::now();
        wire.value("");
        times.push(began.elapsed().as_secs_f64());
    }
    Duration::from_secs_f64(times.median())
}

/// Carries one direction of a connection until it ends.
fn carry(mut from: TcpStream, mut to: TcpStream, one_way: Duration) {
    to.set_nodelay(true).unwrap();
    let (sender, in_flight) = mpsc::sync_channel(MAX_CHUNKS);
    thread::spawn(move || {
        let mut buffer = vec![0; CHUNK_BYTES];
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && sender.send((Instant::now() + one_way, buffer[..length].to_vec())).is_ok()
        {}
    });
    thread::spawn(move || {
        for (due, chunk) in in_flight {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if to.write_all(&chunk).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}
