//! Simulates one truck, second by second.

use portent_event::{Batch, Period, Text, Timestamp};

use crate::active_incident::ActiveIncident;
use crate::driver::{Activity, Driver, Motion};
use crate::events::{EventTypes, EventWriter};
use crate::label::{Incident, Label};
use crate::options::FleetOptions;
use crate::random::Random;
use crate::route::Route;
use crate::schedule::IncidentSchedule;
use crate::sensor::{SENSORS, TrueValues};

const ACCELERATION_KMH_PER_SECOND: f64 = 3.0;
const BRAKING_KMH_PER_SECOND: f64 = 6.0;
/// Above this speed, a truck counts as moving, so that a rough road or slosh can begin.
const UNDER_WAY_KMH: f64 = 20.0;

#[derive(Clone, Debug)]
pub(crate) struct Truck {
    /// The truck's name, such as `TRK-00001`.
    vehicle: Text,
    /// How long after each whole second the truck reports.
    phase: Period,
    /// How many seconds have been simulated.
    uptime_seconds: u64,
    random: Random,
    schedule: IncidentSchedule,
    /// The incident in progress, if any.
    active: Option<ActiveIncident>,
    driver: Driver,
    route: Route,
    speed_kmh: f64,
    true_values: TrueValues,
}

impl Truck {
    pub(crate) fn new(options: &FleetOptions, index: u32) -> Self {
        let mut random = Random::new(options.seed, index);
        let schedule = IncidentSchedule::new(options.scenario, index, &mut random);
        let usual_motion = if random.chance(0.6) { Motion::Moving } else { Motion::Parked };
        let motion =
            schedule.upcoming().and_then(Incident::required_motion).unwrap_or(usual_motion);
        let fuel_litres = match schedule.upcoming() {
            Some(Incident::Refuelling) => random.real(30.0..55.0),
            _ => random.real(350.0..500.0),
        };
        let route = Route::new(&mut random);
        Self {
            vehicle: format!("TRK-{:05}", index + 1).as_str().into(),
            phase: Period::from_millis(random.integer(0..=999).into()),
            uptime_seconds: 0,
            schedule,
            active: None,
            driver: Driver::new(motion, &mut random),
            speed_kmh: if motion == Motion::Moving { route.limit_kmh() } else { 0.0 },
            route,
            true_values: TrueValues::new(fuel_litres, &mut random),
            random,
        }
    }

    pub(crate) fn phase(&self) -> Period {
        self.phase
    }

    pub(crate) fn vehicle(&self) -> &Text {
        &self.vehicle
    }

    /// A sort key for choosing a truck for an incident. Trucks with no scheduled incidents come
    /// first, and then those that need not stop or start for it.
    pub(crate) fn unsuitability(&self, incident: Incident) -> impl Ord + use<> {
        let must_change =
            incident.required_motion().is_some_and(|needed| Some(needed) != self.motion());
        (self.schedule.upcoming().is_some(), must_change)
    }

    /// Makes `incident` the next to happen to the truck. Returns false if another is in progress,
    /// or if the tank is too empty or too full for it.
    pub(crate) fn inject(&mut self, incident: Incident) -> bool {
        self.active.is_none() && self.schedule.force(incident, self.true_values.fuel_litres())
    }

    /// Simulates the second that begins at `second`. Returns the label of any incident that starts.
    pub(crate) fn step(
        &mut self,
        second: Timestamp,
        types: &EventTypes,
        batch: &mut Batch,
    ) -> Option<Label> {
        let time = second + self.phase;
        let due = match self.active {
            Some(_) => None,
            None => self.schedule.wait(self.true_values.fuel_litres()),
        };
        let incident = self.active.as_ref().map(ActiveIncident::incident).or(due);
        let wanted = incident.and_then(Incident::required_motion);
        let cab_event = self.driver.step(wanted, self.speed_kmh, &mut self.random);
        self.travel();

        let is_ready = wanted.is_none() || wanted == self.motion();
        let label = due.filter(|_| is_ready).map(|incident| self.begin(incident, time));
        self.true_values.add_fuel(self.active.as_ref().map_or(0.0, ActiveIncident::inflow_litres));

        let vehicle = self.vehicle.clone();
        let mut writer = EventWriter { types, batch, vehicle: &vehicle, time };
        if let Some(event) = cab_event {
            writer.write_cab_event(event);
        }
        writer.write_position(self.route.position(), self.speed_kmh);
        self.read_sensors(&mut writer);

        self.active = self.active.take().and_then(ActiveIncident::next_second);
        self.uptime_seconds += 1;
        label
    }

    /// Whether the truck is parked or under way. `None` while it is starting or stopping.
    fn motion(&self) -> Option<Motion> {
        match self.driver.activity() {
            Activity::Resting => Some(Motion::Parked),
            Activity::Driving if self.speed_kmh > UNDER_WAY_KMH => Some(Motion::Moving),
            _ => None,
        }
    }

    /// Updates the speed, the position and the sensors' true values for one second.
    fn travel(&mut self) {
        if !self.driver.engine_runs() {
            return self.true_values.park();
        }
        let target_kmh = match self.driver.activity() {
            Activity::Driving => self.route.limit_kmh() + self.random.noise(1.0),
            _ => 0.0,
        };
        self.speed_kmh += (target_kmh - self.speed_kmh)
            .clamp(-BRAKING_KMH_PER_SECOND, ACCELERATION_KMH_PER_SECOND);
        let distance_km = self.speed_kmh / 3600.0;
        self.route.advance(distance_km, &mut self.random);
        self.true_values.drive(distance_km);
    }

    /// Starts an incident, and returns its label.
    fn begin(&mut self, incident: Incident, start: Timestamp) -> Label {
        self.schedule.note_begun(&mut self.random);
        let active =
            ActiveIncident::begin(incident, self.true_values.fuel_litres(), &mut self.random);
        let end = start + Period::from_millis(i64::from(active.seconds() - 1) * 1000);
        self.active = Some(active);
        Label { start, end, vehicle: self.vehicle.clone(), kind: incident }
    }

    fn read_sensors(&mut self, writer: &mut EventWriter<'_>) {
        for (index, sensor) in SENSORS.iter().enumerate() {
            // Offset each sensor by its index, so that those which report every few seconds do not
            // all report in the same second.
            let turn = self.uptime_seconds + index as u64;
            if !turn.is_multiple_of(sensor.part.seconds_between_readings()) {
                continue;
            }
            let mut reading = self.true_values.read(index, self.speed_kmh > 0.0, &mut self.random);
            if let Some(active) = &self.active {
                active.apply_to(index, &mut reading, &mut self.random);
            }
            writer.write_reading(sensor.mac, reading);
        }
    }
}
