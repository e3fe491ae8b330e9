//! A driver's state machine: get in, drive, pull over, rest.

use std::ops::RangeInclusive;

use self::Activity::{Belted, Driving, PullingOver, Resting, Seated};
use self::CabEvent::{BeltFastened, DoorOpened, EngineOff, EngineOn};
use crate::random::Random;

const REST_SECONDS: RangeInclusive<u32> = 30..=150;
/// How long a driver stays away after getting in and then not starting the engine. It is over two
/// minutes, so that rules do not match the next start together with the abandoned one.
const AWAY_SECONDS: RangeInclusive<u32> = 130..=200;
const DOOR_TO_BELT_SECONDS: RangeInclusive<u32> = 4..=12;
const BELT_TO_ENGINE_SECONDS: RangeInclusive<u32> = 2..=8;
/// How long a drive between two rests lasts.
const LEG_SECONDS: RangeInclusive<u32> = 180..=480;

/// The probability that the driver leaves without starting the engine, after opening the door.
const LEAVES_AFTER_DOOR: f64 = 0.25;
/// The probability that the driver leaves without starting the engine, after fastening the belt.
const LEAVES_AFTER_BELT: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Motion {
    Parked,
    Moving,
}

/// Something that the driver does in the cab, and that the truck reports as an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CabEvent {
    DoorOpened,
    BeltFastened,
    EngineOn,
    EngineOff,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    Resting,
    /// In the cab, with the belt not yet fastened.
    Seated,
    /// Belted in, with the engine not yet started.
    Belted,
    Driving,
    PullingOver,
}

#[derive(Clone, Debug)]
pub(crate) struct Driver {
    activity: Activity,
    /// How long the current activity still lasts.
    seconds_left: u32,
}

impl Driver {
    /// A driver who is part of the way through a rest or a drive.
    pub(crate) fn new(motion: Motion, random: &mut Random) -> Self {
        let (activity, longest_seconds) = match motion {
            Motion::Parked => (Resting, *REST_SECONDS.start()),
            Motion::Moving => (Driving, *LEG_SECONDS.end()),
        };
        Self { activity, seconds_left: random.integer(1..=longest_seconds) }
    }

    pub(crate) fn activity(&self) -> Activity {
        self.activity
    }

    pub(crate) fn engine_runs(&self) -> bool {
        matches!(self.activity, Driving | PullingOver)
    }

    /// Advances one second, and returns what the driver did in the cab, if anything. If `wanted` is
    /// set, the driver starts or stops the truck to reach that motion, and then keeps it.
    pub(crate) fn step(
        &mut self,
        wanted: Option<Motion>,
        speed_kmh: f64,
        random: &mut Random,
    ) -> Option<CabEvent> {
        self.seconds_left = self.seconds_left.saturating_sub(1);
        let moves_on = match (self.activity, wanted) {
            (Resting, Some(motion)) => motion == Motion::Moving,
            (Driving, Some(motion)) => motion == Motion::Parked,
            (PullingOver, _) => speed_kmh == 0.0,
            _ => self.seconds_left == 0,
        };
        if !moves_on {
            return None;
        }

        let mut then = |activity, seconds, chance_of_leaving| {
            let leaves = wanted != Some(Motion::Moving) && random.chance(chance_of_leaving);
            let (activity, seconds) =
                if leaves { (Resting, AWAY_SECONDS) } else { (activity, seconds) };
            Self { activity, seconds_left: random.integer(seconds) }
        };
        let (event, next) = match self.activity {
            Resting => (Some(DoorOpened), then(Seated, DOOR_TO_BELT_SECONDS, LEAVES_AFTER_DOOR)),
            Seated => (Some(BeltFastened), then(Belted, BELT_TO_ENGINE_SECONDS, LEAVES_AFTER_BELT)),
            Belted => (Some(EngineOn), then(Driving, LEG_SECONDS, 0.0)),
            Driving => (None, Self { activity: PullingOver, seconds_left: 0 }),
            PullingOver => (Some(EngineOff), then(Resting, REST_SECONDS, 0.0)),
        };
        *self = next;
        event
    }
}
