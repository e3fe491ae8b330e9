//! The benchmark's load: a simulated fleet's readings, sent over TCP at a steady rate. Each reading
//! is dated with the time at which it is due to be sent.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use portent_bus::now_ms;

use crate::harness::command;

/// About how many events a simulated truck gives in a second.
const EVENTS_PER_TRUCK_SECOND: f64 = 6.5;

/// The most trucks that the simulator allows. For a higher rate, each truck sends faster.
const MAX_TRUCKS: usize = 100_000;

const TIME_KEY: &[u8] = b"\"time\":";
/// The number of digits in a time in epoch milliseconds.
pub(crate) const TIME_DIGITS: usize = 13;

/// Simulated readings as JSON lines, and how many of them have been sent.
pub(crate) struct Load {
    text: Vec<u8>,
    /// For each line, the byte offsets in `text` of its `time` value and of its end.
    lines: Vec<(usize, usize)>,
    pub(crate) trucks: usize,
    sent: usize,
    /// How many readings to send a second.
    pub(crate) rate: usize,
}

impl Load {
    /// Simulates all readings beforehand, so that the simulator takes no processor time from the
    /// services.
    pub(crate) fn simulate(rate: usize, seconds: usize) -> Self {
        let trucks = (rate as f64 / EVENTS_PER_TRUCK_SECOND).ceil() as usize;
        let simulated_seconds = (seconds + seconds / 10 + 2) * trucks / trucks.min(MAX_TRUCKS);
        let trucks = trucks.min(MAX_TRUCKS);
        let (count, duration) = (trucks.to_string(), format!("{simulated_seconds}s"));
        let simulate = command(&["simulate", "--trucks", &count, "--duration", &duration]).output();
        let (text, mut end) = (simulate.unwrap().stdout, 0);
        let lines = text.split_inclusive(|byte| *byte == b'\n').map(|line| {
            let time = line.windows(TIME_KEY.len()).position(|key| key == TIME_KEY).unwrap();
            let start = end;
            end = start + line.len();
            (start + time + TIME_KEY.len(), end)
        });
        let lines: Vec<_> = lines.collect();
        assert!(lines.len() >= rate * seconds, "the simulator gave too few events");
        Self { text, lines, trucks, sent: 0, rate }
    }

    /// Each JSON line, with the byte offset of its `time` value within the line.
    pub(crate) fn lines(&self) -> impl Iterator<Item = (&[u8], usize)> {
        self.lines.iter().scan(0, |start, &(time, end)| {
            let start = std::mem::replace(start, end);
            Some((&self.text[start..end], time - start))
        })
    }

    /// Sends readings for `seconds`, and returns how many. A reading that is sent late keeps the
    /// time at which it was due, so backpressure shows as latency.
    pub(crate) fn send(&mut self, to: SocketAddr, seconds: usize) -> usize {
        let mut connection = TcpStream::connect(to).unwrap();
        connection.set_nodelay(true).unwrap();
        let (started, started_ms, first) = (Instant::now(), now_ms(), self.sent);
        for elapsed_ms in 0..1_000 * seconds {
            let due = Duration::from_millis(elapsed_ms as u64);
            std::thread::sleep(due.saturating_sub(started.elapsed()));
            let time = (started_ms + elapsed_ms as i64).to_string();
            let until = first + (elapsed_ms + 1) * self.rate / 1_000;
            for (offset, _) in &self.lines[self.sent..until] {
                self.text[*offset..][..TIME_DIGITS].copy_from_slice(time.as_bytes());
            }
            let start_of = |line: usize| line.checked_sub(1).map_or(0, |last| self.lines[last].1);
            connection.write_all(&self.text[start_of(self.sent)..start_of(until)]).unwrap();
            self.sent = until;
        }
        self.sent - first
    }
}
