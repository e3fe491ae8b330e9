use portent_event::{Batch, Period, Schemas, Text, Timestamp};

use crate::events::EventTypes;
use crate::truck::Truck;
use crate::{Incident, Label, Scenario};

/// Everything that decides a fleet's events.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FleetOptions {
    /// What befalls the trucks.
    pub scenario: Scenario,
    /// How many trucks there are. By default, ten.
    pub trucks: u32,
    /// Picks one of the scenario's possible histories. By default, 1.
    pub seed: u64,
    /// When the first step begins. By default, 2025-03-03 at 07:00 UTC.
    pub start: Timestamp,
}

impl Default for FleetOptions {
    fn default() -> Self {
        let start = Timestamp::from_millis(1_740_985_200_000);
        Self { scenario: Scenario::default(), trucks: 10, seed: 1, start }
    }
}

/// Trucks that drive around Göteborg for as long as they are stepped.
///
/// Begin with [`FleetOptions::default`], change what you need, and call [`Fleet::step`] once for
/// each second: in a loop for a recording, or paced by a clock for a live fleet.
#[derive(Clone, Debug)]
pub struct Fleet {
    schemas: Schemas,
    types: EventTypes,
    /// In the order that they report within a second, so that events need no sorting.
    trucks: Vec<Truck>,
    now: Timestamp,
    begun: Vec<Label>,
}

impl Fleet {
    /// A fleet at the start of its history.
    pub fn new(options: &FleetOptions) -> Self {
        let mut schemas = Schemas::default();
        let types = EventTypes::declare(&mut schemas);
        let mut trucks: Vec<_> =
            (0..options.trucks).map(|index| Truck::new(options, index)).collect();
        trucks.sort_by_key(Truck::phase);
        Self { schemas, types, trucks, now: options.start, begun: Vec::new() }
    }

    /// The types of the events that [`Fleet::step`] appends.
    pub fn schemas(&self) -> &Schemas {
        &self.schemas
    }

    /// When the next step begins. Every event so far is earlier.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// Has an incident befall the named truck, or else one that suits it, as soon as that has
    /// stopped or started for it. Returns the truck, unless it is unknown, in the middle of another
    /// incident, or has a tank that is too empty or too full.
    pub fn provoke(&mut self, incident: Incident, vehicle: Option<&str>) -> Option<Text> {
        let is_meant = |truck: &&mut Truck| vehicle.is_none_or(|it| it == truck.vehicle().as_str());
        let mut trucks = Vec::from_iter(self.trucks.iter_mut().filter(is_meant));
        trucks.sort_by_key(|truck| truck.reluctance(incident));
        trucks
            .into_iter()
            .find_map(|truck| truck.provoke(incident).then(|| truck.vehicle().clone()))
    }

    /// Appends the events of the next second to `batch`, in time order.
    ///
    /// Returns the labels of the incidents that begin in this second. Their ends lie ahead.
    pub fn step(&mut self, batch: &mut Batch) -> &[Label] {
        self.begun.clear();
        for truck in &mut self.trucks {
            self.begun.extend(truck.step(self.now, &self.types, batch));
        }
        self.now = self.now + Period::from_millis(1000);
        &self.begun
    }
}
