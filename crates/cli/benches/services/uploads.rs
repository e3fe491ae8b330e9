//! A load in which each truck uploads its readings once a minute. Each minute, one truck in a
//! hundred misses its upload, as if in a tunnel.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use portent_bus::now_ms;

use crate::load::{Load, TIME_DIGITS};

const UPLOAD_PERIOD_MS: usize = 60_000;
/// Each minute, one truck in this many misses its upload.
const MISSED_UPLOAD_ONE_IN: usize = 100;

const VEHICLE_KEY: &[u8] = b"\"vehicle\":\"";

/// One minute of each truck's readings, which it uploads repeatedly with new times.
pub(crate) struct Uploads(Vec<Upload>);

/// One minute of one truck's readings, as JSON lines.
#[derive(Default)]
struct Upload {
    text: Vec<u8>,
    /// For each reading, the offset of its time in `text`, and its milliseconds into the minute.
    times: Vec<(u32, u16)>,
}

impl Upload {
    /// Rewrites the readings' times so that the minute starts at `from_ms`, and returns the text.
    fn dated(&mut self, from_ms: i64) -> &[u8] {
        for (offset, after_ms) in &self.times {
            let mut digits = &mut self.text[*offset as usize..][..TIME_DIGITS];
            write!(digits, "{}", from_ms + i64::from(*after_ms)).unwrap();
        }
        &self.text
    }
}

impl Uploads {
    /// The upload period in seconds.
    pub(crate) const SECONDS: usize = UPLOAD_PERIOD_MS / 1_000;

    /// Splits the first minute of a load by truck.
    pub(crate) fn of(load: Load) -> Self {
        let mut by_truck = BTreeMap::<&[u8], Upload>::new();
        for (number, (line, time)) in load.lines().take(load.rate * Self::SECONDS).enumerate() {
            let key = line.windows(VEHICLE_KEY.len()).position(|key| key == VEHICLE_KEY).unwrap();
            let truck = line[key + VEHICLE_KEY.len()..].split(|byte| *byte == b'"').next().unwrap();
            let Upload { text, times } = by_truck.entry(truck).or_default();
            times.push(((text.len() + time) as u32, (number * 1_000 / load.rate) as u16));
            text.extend(line);
        }
        Self(by_truck.into_values().collect())
    }

    /// Sends uploads for `seconds`, spread evenly over each minute, and returns how many readings
    /// were sent. A truck that missed its last upload sends both minutes, the newer one first.
    pub(crate) fn send(&mut self, to: SocketAddr, seconds: usize) -> usize {
        let mut connection = TcpStream::connect(to).unwrap();
        let (started, started_ms, trucks, mut sent) = (Instant::now(), now_ms(), self.0.len(), 0);
        for turn in 0..trucks * seconds / Self::SECONDS {
            let (due_ms, minute, truck) =
                (turn * UPLOAD_PERIOD_MS / trucks, turn / trucks, turn % trucks);
            std::thread::sleep(
                Duration::from_millis(due_ms as u64).saturating_sub(started.elapsed()),
            );
            let minutes_back = match (truck + minute) % MISSED_UPLOAD_ONE_IN {
                0 => 0,
                1 if minute > 0 => 2,
                _ => 1,
            };
            for back in 1..=minutes_back {
                let from_ms = started_ms + due_ms as i64 - back * UPLOAD_PERIOD_MS as i64;
                connection.write_all(self.0[truck].dated(from_ms)).unwrap();
                sent += self.0[truck].times.len();
            }
        }
        sent
    }
}
