//! What a rule does with its rows: windows, `where`, aggregation, `having` and the select list.

mod batch;
mod delivery;
mod extended;
mod general;
mod grounds;
mod groups;
mod latest;
mod numeric;
mod pane;
mod projection;
mod scans;
mod shelf;
mod tumbling;
mod window;

use portent_event::{Timestamp, Value};
use portent_plan::{self as plan, StoreKind};
use serde::{Deserialize, Serialize};

use self::delivery::Tray;
pub(crate) use self::extended::Happening;
use self::extended::{Extended, ExtendedState};
use self::general::{General, GeneralState};
pub(crate) use self::grounds::{Cause, Grounds, HeldRow};
pub(crate) use self::numeric::Running;
use self::numeric::{Numeric, NumericState};
pub(crate) use self::pane::History;
use self::projection::Projection;
use self::scans::Scans;
pub(crate) use self::shelf::{Shelf, ShelfState};
pub(crate) use self::tumbling::Tumbling;
use self::tumbling::TumblingState;
use crate::aggregate::LaneState;
use crate::containers::prefetch;
use crate::eval::{Env, Test, passes};
use crate::evidence::Witness;
use crate::judge::Judge;
use crate::loss::{LossReporter, Lost};
use crate::meter::Meter;
use crate::output::Turn;
use crate::rule::Slide;
use crate::source::Source;

pub(crate) struct Stage {
    kind: Kind,
    projection: Projection,
}

#[repr(u8)]
#[expect(clippy::large_enum_variant, reason = "a box would cost the commonest kind a cache miss")]
enum Kind {
    /// Just `where`.
    Stateless(Option<Test>),
    Numeric(Numeric),
    Tumbling(Box<Tumbling>),
    General(Box<General>),
    Extended(Box<Extended>),
    Shelf(Box<Shelf>),
}

/// One key's share of a stage's state.
#[derive(Serialize, Deserialize)]
pub(crate) struct StageState(KindState);

#[derive(Serialize, Deserialize)]
enum KindState {
    Stateless,
    Numeric(NumericState),
    Tumbling(Box<TumblingState>),
    General(Box<GeneralState>),
    Extended(Box<ExtendedState>),
    Shelf(Box<ShelfState>),
}

type RowVisitor<'a> = &'a mut dyn FnMut(Timestamp, &[Value], Option<Timestamp>);

#[inline]
pub(crate) fn earliest(a: Option<Timestamp>, b: Option<Timestamp>) -> Option<Timestamp> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        _ => a.or(b),
    }
}

impl Stage {
    pub(crate) fn new(number: usize, rule: &plan::Rule, source: &Source, progress: bool) -> Self {
        let (store, output) = (rule.stores.own.as_ref(), &rule.output);
        let join = if let Source::Join(join) = source { Some(join.clone()) } else { None };
        let aggregates_matches = matches!(source, Source::Recognize(_))
            && (rule.windowing.has_state() || output.per_group);
        let feeds_table = rule.stores.aggregates_into.is_some();
        let kind =
            if let Some(store) = store.filter(|store| store.kind != StoreKind::AggregateTable) {
                Kind::Shelf(Box::new(Shelf::new(rule, store)))
            } else if store.is_some()
                || join.is_some()
                || output.clause.is_some()
                || aggregates_matches
                || feeds_table
            {
                Kind::Extended(Box::new(Extended::new(rule, join)))
            } else if !rule.windowing.has_state() && !rule.output.per_group {
                Kind::Stateless(Test::of_all(&rule.windowing.filter))
            } else if let Some(stage) = Tumbling::new(rule) {
                Kind::Tumbling(Box::new(stage))
            } else {
                Numeric::new(rule)
                    .map_or_else(|| Kind::General(Box::new(General::new(rule))), Kind::Numeric)
            };
        Self { kind, projection: Projection::new(number, rule, progress) }
    }

    pub(crate) fn fresh(&self, now: Timestamp) -> StageState {
        StageState(match &self.kind {
            Kind::Stateless(_) => KindState::Stateless,
            Kind::Numeric(stage) => KindState::Numeric(stage.fresh()),
            Kind::Tumbling(stage) => KindState::Tumbling(Box::new(stage.fresh(now))),
            Kind::General(stage) => KindState::General(Box::new(stage.fresh(now))),
            Kind::Extended(stage) => KindState::Extended(Box::new(stage.fresh(now))),
            Kind::Shelf(stage) => KindState::Shelf(Box::new(stage.fresh(now))),
        })
    }

    /// Takes in a row, and says whether that gave any result.
    #[inline(always)]
    pub(crate) fn arrive(
        &mut self,
        state: &mut StageState,
        key: &[Value],
        row: &[Value],
        meter: &mut Meter,
        turn: &mut Turn,
    ) -> bool {
        let env = &mut turn.env(key, row);
        let (results, out) = (self.projection.results, &mut self.projection);
        match (&mut self.kind, &mut state.0) {
            (Kind::Numeric(stage), KindState::Numeric(state)) => {
                stage.arrive(state, (key, row), out, turn)
            }
            (Kind::General(stage), KindState::General(state)) => {
                stage.arrive(state, env, &mut Outlet { out, meter, turn })
            }
            (Kind::Tumbling(stage), KindState::Tumbling(state)) => {
                stage.arrive(state, env, out, turn)
            }
            (Kind::Stateless(filter), _) if passes(filter, env) => {
                out.inserted(env, Grounds::ALONE, turn)
            }
            (Kind::Extended(stage), KindState::Extended(state)) => {
                stage.arrive(state, env, &mut Outlet { out, meter, turn })
            }
            (Kind::Shelf(stage), KindState::Shelf(state)) => stage.add(state, env, meter),
            _ => {}
        }
        self.projection.results != results
    }

    /// For a stage that most events only slide along, a quicker way to [arrive](Self::arrive).
    #[inline(always)]
    pub(crate) fn slider(&mut self) -> Option<Slider<'_>> {
        match &self.kind {
            Kind::Numeric(stage) if stage.takes_events() => {
                Some(Slider { stage, out: &mut self.projection })
            }
            _ => None,
        }
    }

    /// Whether its states have [more](StageState::prefetch_further) to load.
    pub(crate) fn is_deep(&self) -> bool {
        match &self.kind {
            Kind::Numeric(stage) => stage.sorts(),
            kind => matches!(kind, Kind::Tumbling(_)),
        }
    }

    pub(crate) fn fire_timers(
        &mut self,
        state: &mut StageState,
        key: &[Value],
        meter: &mut Meter,
        turn: &mut Turn,
    ) {
        let (env, out) = (&mut turn.env(key, &[]), &mut self.projection);
        match (&mut self.kind, &mut state.0) {
            (Kind::Numeric(stage), KindState::Numeric(state)) => {
                stage.fire_timers(state, key, out, turn)
            }
            (Kind::Tumbling(stage), KindState::Tumbling(state)) => {
                stage.fire_timers(state, env, out, turn)
            }
            (Kind::General(stage), KindState::General(state)) => {
                stage.fire_timers(state, env, &mut Outlet { out, meter, turn })
            }
            (Kind::Extended(stage), KindState::Extended(state)) => {
                stage.fire_timers(state, env, &mut Outlet { out, meter, turn })
            }
            (Kind::Shelf(stage), KindState::Shelf(state)) => stage.fire_timers(state, env, meter),
            _ => {}
        }
    }

    /// Whether it can [apply](Self::apply) several rows as one change.
    pub(crate) fn takes_deltas(&self) -> bool {
        matches!(self.kind, Kind::Extended(_))
    }

    pub(crate) fn apply(
        &mut self,
        state: &mut StageState,
        key: &[Value],
        happening: Happening,
        meter: &mut Meter,
        turn: &mut Turn,
    ) {
        if let (Kind::Extended(stage), KindState::Extended(state)) = (&mut self.kind, &mut state.0)
        {
            let (env, outlet) =
                (&turn.env(key, &[]), &mut Outlet { out: &mut self.projection, meter, turn });
            match happening {
                Happening::Start => stage.prime(state, env, outlet),
                Happening::Change(delta) => stage.apply(state, delta, env, outlet),
                Happening::End => stage.conclude(state, env, outlet),
            }
        }
    }

    pub(crate) fn forget_group(&self, state: &mut StageState, key: &[Value]) {
        if let (Kind::Extended(stage), KindState::Extended(state)) = (&self.kind, &mut state.0) {
            stage.forget_group(state, key);
        }
    }

    pub(crate) fn shelf(&self) -> Option<&Shelf> {
        if let Kind::Shelf(shelf) = &self.kind { Some(shelf) } else { None }
    }

    #[inline(always)]
    pub(crate) fn next_due(&self, state: &StageState) -> Option<Timestamp> {
        match (&self.kind, &state.0) {
            (Kind::Numeric(stage), KindState::Numeric(state)) => stage.next_due(state),
            (Kind::Tumbling(stage), KindState::Tumbling(state)) => stage.next_due(state),
            (Kind::General(stage), KindState::General(state)) => stage.next_due(state),
            (Kind::Extended(stage), KindState::Extended(state)) => stage.next_due(state),
            (_, KindState::Shelf(state)) => state.next_due(),
            _ => None,
        }
    }

    /// Whether the state is as good as fresh.
    #[inline(always)]
    pub(crate) fn is_idle(&self, state: &StageState) -> bool {
        match (&self.kind, &state.0) {
            (_, KindState::Numeric(state)) => state.is_empty(),
            // It keeps its grid for good.
            (_, KindState::Tumbling(_)) => false,
            (Kind::General(stage), KindState::General(state)) => stage.is_idle(state),
            (Kind::Extended(stage), KindState::Extended(state)) => stage.is_idle(state),
            (_, KindState::Shelf(state)) => state.is_idle(),
            _ => true,
        }
    }

    /// Frees what is kept for reuse.
    pub(crate) fn release_memory(&mut self) {
        if let Kind::General(stage) = &mut self.kind {
            stage.release_memory();
        }
    }

    /// The select list's values for an unfinished row, and which of them are still pending.
    pub(crate) fn preview(&mut self, env: &Env, taken: plan::StepSet) -> (&[Value], u64) {
        self.projection.preview(env, taken)
    }

    pub(crate) fn appoint(&mut self, witness: Witness) {
        self.projection.appoint(witness);
    }

    pub(crate) fn follow_condition(&mut self, judge: Option<Judge>) {
        (self.projection.has_condition, self.projection.judge) = (true, judge.map(Box::new));
    }

    pub(crate) fn report_losses(&mut self, reporter: Option<LossReporter>) {
        self.projection.losses = reporter.map(Box::new);
    }

    pub(crate) fn report_loss(&self, key: (&[Value], Option<&Value>), lost: Lost, turn: &mut Turn) {
        self.projection.losses.iter().for_each(|it| it.report(key, lost, turn));
    }

    /// Whether an alarm may rest on its state.
    pub(crate) fn reports_losses(&self) -> bool {
        self.projection.losses.is_some()
    }

    pub(crate) fn witness(&mut self) -> Option<&mut Witness> {
        self.projection.witness.as_deref_mut()
    }

    /// Shows `visit` the time of each row that a general stage holds, the row, and when its batch ends.
    pub(crate) fn visit_rows(&self, state: &StageState, now: Timestamp, visit: RowVisitor) {
        if let (Kind::General(stage), KindState::General(state)) = (&self.kind, &state.0) {
            stage.visit_rows(state, now, visit);
        }
    }

    /// The values of the result that was given last.
    pub(crate) fn last_result(&self) -> &[Value] {
        &self.projection.values
    }
}

impl StageState {
    pub(crate) fn bytes(&self) -> usize {
        match &self.0 {
            KindState::Stateless => 0,
            KindState::Numeric(state) => state.bytes(),
            KindState::Tumbling(state) => state.bytes(),
            KindState::General(state) => state.bytes(),
            KindState::Extended(state) => state.bytes(),
            KindState::Shelf(state) => state.bytes(),
        }
    }

    /// How many rows, windows or groups it has, whichever is most. It takes no time to tell.
    pub(crate) fn items(&self) -> usize {
        match &self.0 {
            KindState::Stateless | KindState::Numeric(_) | KindState::Tumbling(_) => 0,
            KindState::General(state) => state.items(),
            KindState::Extended(state) => state.items(),
            KindState::Shelf(state) => state.len(),
        }
    }

    pub(crate) fn shelf(&self) -> Option<&ShelfState> {
        if let KindState::Shelf(shelf) = &self.0 { Some(shelf) } else { None }
    }

    pub(crate) fn shelf_mut(&mut self) -> Option<&mut ShelfState> {
        if let KindState::Shelf(shelf) = &mut self.0 { Some(shelf) } else { None }
    }

    /// A tally's aggregates for a group.
    pub(crate) fn lanes(&self, group: &[Value]) -> Option<&[LaneState]> {
        if let KindState::Extended(state) = &self.0 { state.lanes(group) } else { None }
    }

    /// Starts to load what the next arrival will read.
    #[inline(always)]
    pub(crate) fn prefetch(&self) {
        match &self.0 {
            KindState::Stateless | KindState::Extended(_) | KindState::Shelf(_) => {}
            KindState::Numeric(state) => state.prefetch(),
            KindState::Tumbling(state) => prefetch(&**state),
            KindState::General(state) => prefetch(&**state),
        }
    }

    /// Starts to load what that points to in turn.
    #[inline]
    pub(crate) fn prefetch_further(&self) {
        match &self.0 {
            KindState::Numeric(state) => state.prefetch_further(),
            KindState::Tumbling(state) => state.prefetch_further(),
            _ => {}
        }
    }
}

pub(crate) struct Slider<'s> {
    stage: &'s Numeric,
    out: &'s mut Projection,
}

impl Slider<'_> {
    #[inline(always)]
    pub(crate) fn slide(
        &mut self,
        state: &mut StageState,
        key_and_event: (&[Value], &[Value]),
        turn: &mut Turn,
    ) -> Slide {
        match &mut state.0 {
            // The first row would set a timer.
            KindState::Numeric(state) if !state.is_empty() => {
                let is_judged = self.stage.slide(state, key_and_event, self.out, turn);
                if is_judged { Slide::Judged } else { Slide::Silent }
            }
            _ => Slide::Refused,
        }
    }
}

/// A projection together with the turn whose sink it writes to.
struct Outlet<'a, 't> {
    out: &'a mut Projection,
    meter: &'a mut Meter,
    turn: &'a mut Turn<'t>,
}

impl Outlet<'_, '_> {
    fn tray(&mut self) -> &mut Tray {
        self.out.tray.as_mut().expect("a rule with a delivery has one")
    }

    /// For a group or a window of the rule's `key`.
    fn note_eviction(&mut self, key: &[Value], lost: Lost) {
        self.meter.count_evicted_keys(1);
        self.meter.has_reached_cap = true;
        self.out.losses.iter().for_each(|it| it.report((key, None), lost, self.turn));
    }

    /// It must come before any verdict that the rest of the key's state gives.
    #[inline(always)]
    fn report_lost_part(&mut self, key: &[Value]) {
        if self.meter.take_lost_part() {
            self.out.losses.iter().for_each(|it| it.report((key, None), Lost::Part, self.turn));
        }
    }

    /// Offers a row of either stream, for a group that has this many rows.
    #[inline]
    fn report(&mut self, env: &Env, grounds: Grounds, scans: Option<Scans>, rows: u64) {
        if self.meter.is_spent() {
            return;
        }
        let (results, removed) = (self.out.results, grounds.cause == Cause::Departure);
        if removed {
            self.out.removed(env, grounds)
        } else {
            self.out.inserted(env, grounds, self.turn)
        }
        if let Some(scans) = scans {
            let rows = (rows as usize).max(env.history.map_or(0, History::len));
            self.meter.spend(scans.steps(rows, removed || self.out.results != results));
        }
    }
}
