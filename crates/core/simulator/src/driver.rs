//! The round of a working day: get in, drive, pull over, rest.

use std::ops::RangeInclusive;

use crate::dice::Dice;

const REST_SECONDS: RangeInclusive<u32> = 30..=150;
/// Over two minutes, so that the next start is not taken for the rest of the abandoned one.
const AWAY_SECONDS: RangeInclusive<u32> = 130..=200;
const DOOR_TO_BELT_SECONDS: RangeInclusive<u32> = 4..=12;
const BELT_TO_ENGINE_SECONDS: RangeInclusive<u32> = 2..=8;
const LEG_SECONDS: RangeInclusive<u32> = 180..=480;

const LEAVES_AFTER_DOOR: f64 = 0.25;
const LEAVES_AFTER_BELT: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Motion {
    Parked,
    Moving,
}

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
    Seated,
    Belted,
    Driving,
    PullingOver,
}

#[derive(Clone, Debug)]
pub(crate) struct Driver {
    activity: Activity,
    seconds_left: u32,
}

impl Driver {
    /// A driver some way into a rest or a leg.
    pub(crate) fn new(motion: Motion, dice: &mut Dice) -> Self {
        let (activity, longest_seconds) = match motion {
            Motion::Parked => (Activity::Resting, *REST_SECONDS.start()),
            Motion::Moving => (Activity::Driving, *LEG_SECONDS.end()),
        };
        Self { activity, seconds_left: dice.whole(1..=longest_seconds) }
    }

    pub(crate) fn activity(&self) -> Activity {
        self.activity
    }

    pub(crate) fn engine_runs(&self) -> bool {
        matches!(self.activity, Activity::Driving | Activity::PullingOver)
    }

    /// Lives one second. Given a `wanted` motion, the driver makes for it and then keeps to it.
    pub(crate) fn step(
        &mut self,
        wanted: Option<Motion>,
        speed_kmh: f64,
        dice: &mut Dice,
    ) -> Option<CabEvent> {
        self.seconds_left = self.seconds_left.saturating_sub(1);
        let moves_on = match (self.activity, wanted) {
            (Activity::Resting, Some(motion)) => motion == Motion::Moving,
            (Activity::Driving, Some(motion)) => motion == Motion::Parked,
            (Activity::PullingOver, _) => speed_kmh == 0.0,
            _ => self.seconds_left == 0,
        };
        if !moves_on {
            return None;
        }

        let mut then = |activity, seconds, chance_of_leaving| {
            let leaves = wanted != Some(Motion::Moving) && dice.chance(chance_of_leaving);
            let (activity, seconds) =
                if leaves { (Activity::Resting, AWAY_SECONDS) } else { (activity, seconds) };
            Self { activity, seconds_left: dice.whole(seconds) }
        };
        let (event, next) = match self.activity {
            Activity::Resting => (
                Some(CabEvent::DoorOpened),
                then(Activity::Seated, DOOR_TO_BELT_SECONDS, LEAVES_AFTER_DOOR),
            ),
            Activity::Seated => (
                Some(CabEvent::BeltFastened),
                then(Activity::Belted, BELT_TO_ENGINE_SECONDS, LEAVES_AFTER_BELT),
            ),
            Activity::Belted => {
                (Some(CabEvent::EngineOn), then(Activity::Driving, LEG_SECONDS, 0.0))
            }
            Activity::Driving => (None, Self { activity: Activity::PullingOver, seconds_left: 0 }),
            Activity::PullingOver => {
                (Some(CabEvent::EngineOff), then(Activity::Resting, REST_SECONDS, 0.0))
            }
        };
        *self = next;
        event
    }
}
