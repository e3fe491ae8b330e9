//! Schedules one truck's incidents.

use std::ops::RangeInclusive;

use crate::label::Incident;
use crate::random::Random;
use crate::scenario::Scenario;
use crate::sensor::TANK_LITRES;

/// The incidents of the mixed scenario. Those that also have their own scenario come first, so that
/// they all happen within half an hour even in a fleet of one truck.
const MIXED: &[Incident] = &[
    Incident::FuelTheft,
    Incident::RoughRoad,
    Incident::Refuelling,
    Incident::Slosh,
    Incident::SensorDropout,
    Incident::WornBrake,
    Incident::WasherLeak,
    Incident::WeakBattery,
    Incident::Overheating,
];
/// The mixed scenario divides the fleet into groups of this many trucks. The first trucks of a
/// group each start at a different incident of [`MIXED`], and the others have no incidents.
const MIXED_GROUP: usize = 50;

/// The pause between one incident's end and the next one becoming due.
const CALM_SECONDS: RangeInclusive<u32> = 120..=240;
/// A truck with less fuel than this is refuelled. The amount exceeds the largest theft, so that a
/// theft never empties the tank.
const REFUEL_BELOW_LITRES: f64 = 200.0;
/// The least free space in the tank for which a truck is refuelled.
const WORTH_REFUELLING_LITRES: f64 = 100.0;

/// Decides which incident happens to one truck next, and when.
#[derive(Clone, Debug)]
pub(crate) struct IncidentSchedule {
    /// The incidents that the truck goes through, over and over.
    cycle: &'static [Incident],
    /// The position in `cycle` of the next incident.
    turn: usize,
    /// How long until the next incident may become due.
    calm_seconds: u32,
    /// The incident that begins as soon as the truck is parked or moving, whichever it needs.
    due: Option<Incident>,
}

impl IncidentSchedule {
    pub(crate) fn new(scenario: Scenario, truck: u32, random: &mut Random) -> Self {
        let position = truck as usize % MIXED_GROUP;
        let (cycle, turn): (&[Incident], usize) = match scenario {
            Scenario::FuelTheft => (&[Incident::FuelTheft], 0),
            Scenario::Siphoning => (&[Incident::Siphoning], 0),
            Scenario::RoughRoad => (&[Incident::RoughRoad], 0),
            Scenario::Refuelling => (&[Incident::Refuelling], 0),
            Scenario::Slosh => (&[Incident::Slosh], 0),
            Scenario::SensorDropout => (&[Incident::SensorDropout], 0),
            Scenario::Mixed if position < MIXED.len() => (MIXED, position),
            Scenario::Mixed | Scenario::Normal => (&[], 0),
        };
        // Stagger the trucks' first incidents, with the shortest delays for the lowest truck
        // numbers, so that even a small fleet soon has an incident.
        let stagger_seconds = truck.saturating_mul(10).min(*CALM_SECONDS.end());
        Self { cycle, turn, calm_seconds: 5 + random.integer(0..=stagger_seconds), due: None }
    }

    /// The next incident in the cycle, whether or not it is due.
    pub(crate) fn upcoming(&self) -> Option<Incident> {
        self.cycle.get(self.turn).copied()
    }

    /// Passes one second without an incident, and returns the incident that is due, if any. It
    /// stays due until [`Self::note_begun`].
    pub(crate) fn wait(&mut self, fuel_litres: f64) -> Option<Incident> {
        if self.calm_seconds > 0 {
            self.calm_seconds -= 1;
        } else if self.due.is_none() {
            self.due = self.choose(fuel_litres);
        }
        self.due
    }

    /// Makes `incident` the next one, and due now. Returns false if the fuel level does not allow
    /// it.
    pub(crate) fn force(&mut self, incident: Incident, fuel_litres: f64) -> bool {
        let is_possible = match incident {
            Incident::FuelTheft | Incident::Siphoning => fuel_litres >= REFUEL_BELOW_LITRES,
            Incident::Refuelling => TANK_LITRES - fuel_litres >= WORTH_REFUELLING_LITRES,
            _ => true,
        };
        if is_possible {
            self.due = Some(incident);
        }
        is_possible
    }

    /// Records that the due incident has begun, and draws the pause before the next one.
    pub(crate) fn note_begun(&mut self, random: &mut Random) {
        self.due = None;
        self.calm_seconds = random.integer(CALM_SECONDS);
    }

    /// Picks the incident that is due next: a refuelling if fuel is low, or else the next in
    /// `cycle`, which then moves on. `None` if the cycle is empty, or if its next is a refuelling
    /// that is not needed.
    fn choose(&mut self, fuel_litres: f64) -> Option<Incident> {
        let upcoming = self.upcoming();
        if fuel_litres < REFUEL_BELOW_LITRES && upcoming != Some(Incident::Refuelling) {
            return Some(Incident::Refuelling);
        }
        let incident = upcoming?;
        self.turn = (self.turn + 1) % self.cycle.len();
        let tank_is_full = TANK_LITRES - fuel_litres < WORTH_REFUELLING_LITRES;
        (incident != Incident::Refuelling || !tank_is_full).then_some(incident)
    }
}
