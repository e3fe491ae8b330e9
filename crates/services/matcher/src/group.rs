//! One group of rules in one partition: it runs here, or its events are forwarded, or neither.

use std::collections::BTreeMap;
use std::sync::Arc;

use portent_engine::{Engine, Output, Sieve, Usage};
use portent_epl::Program;
use portent_epl::plan::{self, Site};
use portent_event::{Batch, Event, Period, Record, Shape, Timestamp};
use portent_proto::control::v1::RuleSet;
use portent_proto::event::v1::Stamp;
use portent_proto::progress::v1::AnticipatedRule;
use portent_proto::text_of;
use portent_runtime::streams::{LOCAL_MATCHER, partition_of};

use crate::Place;
use crate::reporter::{Cause, Reporter};
use crate::results::Results;

pub(crate) struct Group {
    pub(crate) name: String,
    pub(crate) program: Arc<Program>,
    role: Role,
}

/// A time on a partition's one clock, or on that of an entity.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    pub(crate) time: Timestamp,
    pub(crate) lane: Option<usize>,
}

enum Role {
    Runs(Box<Engine>, Reporter),
    Forwards(Router),
    Elsewhere,
}

/// Knows where a group's events must go.
pub(crate) struct Router {
    sieve: Sieve,
    site: Site,
    /// By type.
    shapes: Vec<Arc<Shape>>,
    /// Where events go that no key routes.
    home: u32,
    partitions: u32,
}

/// One that goes on from a checkpoint, if there is one.
pub(crate) fn engine(program: &Program, saved: Option<&[u8]>) -> anyhow::Result<Engine> {
    let mut options = portent_engine::Options::default();
    (options.progress, options.evidence) = (true, true);
    Ok(match saved {
        Some(saved) => Engine::restore(program, &options, saved)?,
        None => Engine::new(program, &options),
    })
}

impl Group {
    pub(crate) fn new(
        program: Arc<Program>,
        plan: &plan::Group,
        set: &RuleSet,
        generations: &BTreeMap<String, u64>,
        place: Place,
        saved: Option<&[u8]>,
    ) -> anyhow::Result<Self> {
        let single_home = partition_of(&set.name, place.partitions);
        let role = match (&plan.site, place.stage == LOCAL_MATCHER) {
            (Site::Entity, false) => Role::Elsewhere,
            (Site::Single, false) if place.partition != single_home => Role::Elsewhere,
            (Site::Keyed(_) | Site::Single, true) => {
                let shapes = program.schemas().iter().map(|(_, schema)| {
                    Shape::new(&schema.name, schema.fields.iter().map(|field| &field.name))
                });
                Role::Forwards(Router {
                    sieve: Sieve::new(&program),
                    shapes: shapes.collect(),
                    home: if plan.site == Site::Single { single_home } else { place.partition },
                    site: plan.site.clone(),
                    partitions: place.partitions,
                })
            }
            _ => {
                let reporter = Reporter::new(&program, plan, set, generations, place.partitions);
                Role::Runs(Box::new(engine(&program, saved)?), reporter)
            }
        };
        Ok(Self { name: plan.name.clone(), program, role })
    }

    pub(crate) fn foresee(&mut self, batch: &Batch, lanes: &[usize]) {
        if let Role::Runs(engine, _) = &mut self.role {
            engine.foresee(batch, lanes.iter().copied());
        }
    }

    /// Runs the rules at a time, with an event or without, if they run here.
    #[inline]
    pub(crate) fn run(
        &mut self,
        now: Moment,
        event: Option<Event>,
        cause: Cause,
        results: &mut Results,
    ) {
        let record = Record { time: now.time, event };
        self.drive(now, cause, results, |engine, sink| engine.handle(record, sink));
    }

    /// The same, for the event at this position among those [foreseen](Self::foresee).
    #[inline]
    pub(crate) fn run_foreseen(
        &mut self,
        now: Moment,
        (position, event): (usize, Event),
        cause: Cause,
        results: &mut Results,
    ) {
        let record = Record { time: now.time, event: Some(event) };
        self.drive(now, cause, results, |engine, sink| {
            engine.handle_foreseen(position, record, sink)
        });
    }

    /// Does `work`, which takes the clock no further than `until`, and reports what comes of it.
    #[inline(always)]
    fn drive(
        &mut self,
        until: Moment,
        cause: Cause,
        results: &mut Results,
        work: impl FnOnce(&mut Engine, &mut dyn FnMut(Output)),
    ) {
        if let Role::Runs(engine, reporter) = &mut self.role {
            let sink = &mut |output: Output| reporter.report(output, &self.program, cause, results);
            match until.lane {
                Some(lane) => engine.in_lane(lane, until.time, |engine| work(engine, sink)),
                None => work(engine, sink),
            }
        }
    }

    /// Moves on to a time without taking the lack of events for silence. Absences are put off.
    /// A lane must have had a time before.
    pub(crate) fn cross_outage(&mut self, length: Period, to: Moment, results: &mut Results) {
        // Even the timers that are not yet due are put off.
        let until = if length == Period::default() { to.time } else { Stamp::END.time() };
        let (until, cause) = (Moment { time: until, ..to }, Cause::Timers { since: None });
        self.drive(until, cause, results, |engine, sink| {
            engine.cross_outage(length, to.time, sink)
        });
    }

    /// Runs a fresh instance of the rules, which knows no silence and tells the predictor nothing.
    pub(crate) fn run_apart<'a>(
        &self,
        records: impl Iterator<Item = (Record<'a>, Cause<'a>)>,
        results: &mut Results,
    ) {
        let Role::Runs(_, reporter) = &self.role else { return };
        let mut options = portent_engine::Options::default();
        options.evidence = true;
        let mut engine = Engine::new(&self.program, &options);
        engine.expect_gaps();
        for (record, cause) in records {
            engine.handle(record, &mut |output| {
                reporter.report(output, &self.program, cause, results)
            });
        }
    }

    #[inline]
    pub(crate) fn next_due_in(&self, lane: usize) -> Option<Timestamp> {
        if let Role::Runs(engine, _) = &self.role { engine.next_due_in(lane) } else { None }
    }

    pub(crate) fn forget_lane(&mut self, lane: usize) {
        if let Role::Runs(engine, _) = &mut self.role {
            engine.forget_lane(lane);
        }
    }

    /// Starts the suspended rules afresh.
    pub(crate) fn resume(&mut self) {
        if let Role::Runs(engine, _) = &mut self.role {
            engine.resume();
        }
    }

    /// Each rule's name and usage, if they run here.
    pub(crate) fn usage(&self) -> impl Iterator<Item = (&str, Usage)> {
        self.program.plan().iter().enumerate().filter_map(|(number, rule)| {
            let Role::Runs(engine, _) = &self.role else { return None };
            Some((&*rule.name, engine.usage(number)))
        })
    }

    pub(crate) fn router(&self) -> Option<&Router> {
        if let Role::Forwards(router) = &self.role { Some(router) } else { None }
    }

    /// The partition that needs an event and the shape to send it in, if it is to be forwarded.
    #[inline]
    pub(crate) fn route(&mut self, event: Event, now: Timestamp) -> Option<(u32, Arc<Shape>)> {
        let Role::Forwards(router) = &mut self.role else { return None };
        router.sieve.passes(event, now).then(|| {
            let slot =
                if let Site::Keyed(slots) = &router.site { slots.get(&event.ty) } else { None };
            let keyed =
                slot.map(|slot| partition_of(&text_of(&event.values[*slot]), router.partitions));
            (keyed.unwrap_or(router.home), router.shapes[event.ty.index()].clone())
        })
    }

    /// `None` unless the rules run here.
    pub(crate) fn reporter(&self) -> Option<&Reporter> {
        if let Role::Runs(_, reporter) = &self.role { Some(reporter) } else { None }
    }

    /// Those of the rules that run here which are forecast.
    pub(crate) fn anticipated(&self) -> impl Iterator<Item = &AnticipatedRule> {
        self.reporter().into_iter().flat_map(Reporter::anticipated)
    }

    pub(crate) fn checkpoint(&self) -> Option<Vec<u8>> {
        let Role::Runs(engine, _) = &self.role else { return None };
        Some(engine.checkpoint(&self.program))
    }
}

impl Router {
    /// The partitions that wait for this one's watermark.
    pub(crate) fn targets(&self) -> std::ops::Range<u32> {
        if self.site == Site::Single { self.home..self.home + 1 } else { 0..self.partitions }
    }
}
