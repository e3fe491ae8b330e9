//! A fleet of trucks, stepped one second at a time.

use portent_event::{Batch, Period, Schemas, Text, Timestamp};

use crate::events::EventTypes;
use crate::label::{Incident, Label};
use crate::options::FleetOptions;
use crate::truck::Truck;

/// Trucks that drive around Göteborg for as long as they are stepped.
///
/// Begin with [`FleetOptions::default`], change what you need, and call [`Fleet::step`] once for
/// each second: in a loop for a recording, or paced by a clock for a live fleet.
#[derive(Clone, Debug)]
pub struct Fleet {
    schemas: Schemas,
    types: EventTypes,
    /// The trucks, sorted by when they report within each second, so that events need no sorting.
    trucks: Vec<Truck>,
    now: Timestamp,
    /// The labels of the incidents that began in the latest step.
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

    /// Makes an incident happen to the truck `vehicle`, or with `None` to the best suited truck. It
    /// begins as soon as the truck is parked or moving, as the incident requires.
    ///
    /// Returns the truck's name. `None` if the truck is unknown, is in another incident, or has a
    /// tank that is too empty or too full.
    pub fn inject_incident(&mut self, incident: Incident, vehicle: Option<&str>) -> Option<Text> {
        let is_named = |truck: &&mut Truck| vehicle.is_none_or(|it| it == truck.vehicle().as_str());
        let mut trucks = Vec::from_iter(self.trucks.iter_mut().filter(is_named));
        trucks.sort_by_key(|truck| truck.unsuitability(incident));
        trucks.into_iter().find_map(|truck| truck.inject(incident).then(|| truck.vehicle().clone()))
    }

    /// Appends the events of the next second to `batch`, in time order.
    ///
    /// Returns the labels of the incidents that begin in this second. Each label already has its
    /// future end time.
    pub fn step(&mut self, batch: &mut Batch) -> &[Label] {
        self.begun.clear();
        for truck in &mut self.trucks {
            self.begun.extend(truck.step(self.now, &self.types, batch));
        }
        self.now = self.now + Period::from_millis(1000);
        &self.begun
    }
}
