//! The short way for events that only move a key's state along, as most do.
//!
//! They set no timer, add no key and end none. So while they come for one rule, a loop takes them
//! with nothing to decide between one and the next.

use portent_event::{Timestamp, Value};

use super::{ONLY, Rule, RuleState};
use crate::eval::Env;
use crate::index::Hit;
use crate::look_ahead::LAG;
use crate::output::Turn;
use crate::recognize::Scan;
use crate::source::{Source, SourceState};
use crate::stage::Slider;
use crate::stretch::Stretch;

/// What came of offering an event the short way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Slide {
    /// Nothing has been done. It must go the ordinary way.
    Refused,
    Silent,
    /// It may have given a result.
    Judged,
}

/// How the events of a rule that may slide find their state.
#[derive(Clone, Copy)]
pub(super) enum Addressing {
    Only,
    /// The one field that is the key.
    Field(u32),
}

/// The parts of a rule that an event passes through.
struct Way<'r> {
    state: &'r mut RuleState,
    addressing: Addressing,
    mover: Mover<'r>,
}

enum Mover<'r> {
    Window(Slider<'r>),
    /// With room for what `prev` reads.
    Scan(&'r Scan, &'r mut Vec<Value>),
}

impl Rule {
    /// The caller ends the turn.
    #[inline(always)]
    pub(super) fn slide(&mut self, event: &[Value], hit: &Hit, turn: &mut Turn) -> Slide {
        match self.way() {
            Some(mut way) => way.take(event, hit, turn),
            None => Slide::Refused,
        }
    }

    /// Whether it is worth trying to [slide through](Self::slide_through) some hits.
    #[inline(always)]
    pub(crate) fn may_slide_through(&self, hits: &[Hit]) -> bool {
        self.addressing.is_some() && matches!(hits, [first, next, ..] if first.rule == next.rule)
    }

    /// Takes as many of the hits as go the short way, and returns their number. The clock has
    /// reached the first, and the others wait unless they are before `until`. The turn's time is
    /// of no use afterwards, and a [review](Self::review_if_due) may be due.
    #[inline(never)]
    pub(crate) fn slide_through(
        &mut self,
        hits: &[Hit],
        stretch: &Stretch,
        until: Timestamp,
        turn: &mut Turn,
    ) -> usize {
        let Some(mut way) = self.way() else { return 0 };
        let (mut hit, mut count) = (&hits[0], 0);
        turn.now = stretch.clocks[usize::from(hit.place)];
        loop {
            let slide = way.take(stretch.rows[usize::from(hit.place)], hit, turn);
            if slide == Slide::Refused {
                return count;
            }
            count += 1;
            let may_go_on = !way.state.meter.end_turn() && slide == Slide::Silent;
            hit = match hits.get(count) {
                Some(next) if may_go_on && next.rule == hit.rule => next,
                _ => return count,
            };
            turn.now = stretch.clocks[usize::from(hit.place)];
            if turn.now >= until {
                return count;
            }
            if let Some(further) = hits.get(count + 2 * LAG).filter(|it| it.rule == hit.rule)
                && let Some(instance) = way.state.instances.get(further.guess as usize)
            {
                instance.prefetch();
            }
        }
    }

    #[inline(always)]
    fn way(&mut self) -> Option<Way<'_>> {
        let addressing = self.addressing.filter(|_| !self.is_suspended())?;
        let mover = match &self.source {
            Source::Stream => Mover::Window(self.stage.slider()?),
            Source::Recognize(rule) => Mover::Scan(rule.scan()?, &mut self.scratch.remembered),
            _ => return None,
        };
        Some(Way { state: &mut self.state, addressing, mover })
    }
}

impl Way<'_> {
    #[inline(always)]
    fn take(&mut self, event: &[Value], hit: &Hit, turn: &mut Turn) -> Slide {
        let (RuleState { instances, meter, .. }, slot) = (&mut *self.state, hit.guess as usize);
        let guessed = match self.addressing {
            Addressing::Only => instances.confirm(ONLY, None),
            Addressing::Field(field) => instances.confirm(slot, Some(&event[field as usize])),
        };
        let Some((key, instance)) = guessed else { return Slide::Refused };
        instance.last_event = turn.now;
        match (&mut self.mover, &mut instance.source) {
            (Mover::Window(stage), _) => stage.slide(&mut instance.stage, (key, event), turn),
            (Mover::Scan(scan, remembered), SourceState::Recognize(state)) => {
                let env = Env { now: turn.now, key, row: event, ..Env::default() };
                state.slide(scan, env, remembered, meter)
            }
            (Mover::Scan(..), _) => Slide::Refused,
        }
    }
}
