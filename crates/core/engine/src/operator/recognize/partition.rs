//! One partition's rows and attempts, and which of its matches are reported when.

use portent_event::{Period, Timestamp, Value};
use portent_plan::{Position, Skip};
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use super::Recognize;
use super::arrivals::Arrivals;
use super::attempt::{Attempt, Run};
use crate::collections::{earliest, prefetch};
use crate::expr::Env;
use crate::operator::key_context::{AttemptProgress, KeyContext, MatchSignal};

/// A set of the automaton's positions.
struct Occupied(SmallVec<[u64; 2]>);

impl Occupied {
    /// Says whether it was free.
    fn claim(&mut self, position: usize) -> bool {
        let (word, bit) = (&mut self.0[position / 64], 1 << (position % 64));
        std::mem::replace(word, *word | bit) & bit == 0
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Partition {
    rows: Arrivals,
    /// Oldest first.
    attempts: Vec<Attempt>,
    pub(super) due: Option<Timestamp>,
}

impl Partition {
    pub(super) fn is_idle(&self) -> bool {
        self.rows.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        let of_attempt = |it: &Attempt| {
            size_of::<Attempt>() + size_of_val(&*it.runs) + size_of_val(&*it.complete)
        };
        self.rows.bytes() + self.attempts.iter().map(of_attempt).sum::<usize>()
    }

    pub(super) fn prefetch(&self) {
        self.rows.prefetch();
        prefetch(&*self.attempts);
    }

    pub(super) fn abandon(&mut self, cx: &mut KeyContext) -> usize {
        let count = self.attempts.len();
        cx.signals
            .extend(self.attempts.drain(..).filter_map(|it| it.progress.map(MatchSignal::Expired)));
        count
    }
}

impl Recognize {
    fn position(&self, run: &Run) -> &Position {
        &self.plan.automaton.positions[run.position.expect("it has taken a row")]
    }

    fn has_left(&self, number: u64, time: Timestamp, arrivals: u64, now: Timestamp) -> bool {
        self.plan.length.is_some_and(|length| arrivals - number >= length as u64)
            || self.plan.within.is_some_and(|period| time + period <= now)
    }

    pub(super) fn take(
        &self,
        partition: &mut Partition,
        event: &[Value],
        number: u64,
        cx: &mut KeyContext,
    ) {
        let (Partition { rows, attempts, .. }, now) = (&mut *partition, cx.now);
        let previous = self.plan.previous.iter().zip(&self.previous).map(|(plan, value)| {
            let row = rows.latest(plan.back.checked_sub(1)?)?;
            Some(value.get(&Env { row, ..cx.env() }))
        });
        let previous = SmallVec::<[Value; 4]>::from_iter(previous.map(Value::from));
        let (runs, complete) = (SmallVec::from_buf([Run::default()]), Vec::new());
        attempts.push(Attempt {
            first: rows.push(event, &previous),
            begin: number,
            began_at: now,
            runs,
            complete,
            is_waiting: false,
            progress: None,
        });

        let mut occupied = Occupied(smallvec![0; self.plan.automaton.positions.len().div_ceil(64)]);
        let mut has_match = false;
        for attempt in attempts.iter_mut() {
            if self.has_left(attempt.begin, attempt.began_at, number, now) {
                attempt.runs.clear();
            } else if !self.earliest_wins {
                occupied.0.fill(0);
            }
            self.advance(attempt, rows, &mut occupied, cx);
            let is_overlapped =
                has_match && self.plan.skip == Skip::PastLastRow && !self.plan.all_matches;
            has_match |= !is_overlapped && self.note_matches(attempt);
            self.note_progress(attempt, rows, cx);
            attempt.runs.retain(|run| !self.position(run).next.is_empty());
        }
        self.report(partition, Some(number), cx);
        self.tidy(partition, number, cx);
    }

    pub(super) fn pass_time(&self, partition: &mut Partition, arrivals: u64, cx: &mut KeyContext) {
        cx.budget.spend(partition.attempts.len());
        self.report(partition, None, cx);
        self.tidy(partition, arrivals, cx);
    }

    /// Offers an attempt the newest row. `occupied` has the positions that better runs are at.
    fn advance(
        &self,
        attempt: &mut Attempt,
        rows: &Arrivals,
        occupied: &mut Occupied,
        cx: &mut KeyContext,
    ) {
        let Attempt { runs, first, .. } = attempt;
        let opens = runs.first().is_some_and(|it| it.position.is_none());
        for mut run in std::mem::take(runs) {
            if cx.budget.is_exhausted() {
                break;
            }
            let mut openings = self.openings(run.over(rows, *first), cx);
            openings.retain(|position| !self.is_memoryless || occupied.claim(*position));
            for (index, &position) in openings.iter().enumerate() {
                let is_last = index + 1 == openings.len();
                let mut run = if is_last { std::mem::take(&mut run) } else { run.clone() };
                run.take(position, self.plan.automaton.positions[position].variable);
                runs.push(run);
            }
        }
        if opens && !runs.is_empty() && cx.attempt_ids.is_some() {
            let deadline = self.plan.within.map(|period| cx.now + period);
            attempt.progress = Some(AttemptProgress { id: cx.open_attempt(), taken: 0, deadline });
        }
    }

    /// Says whether the newest row completes any.
    fn note_matches(&self, Attempt { runs, complete, .. }: &mut Attempt) -> bool {
        let mut matches = runs.iter().filter(|run| self.position(run).is_final).peekable();
        let Some(&best) = matches.peek() else { return false };
        match complete.first_mut() {
            _ if self.plan.all_matches => complete.extend(matches.cloned()),
            Some(shorter) => *shorter = best.clone(),
            None => complete.push(best.clone()),
        }
        true
    }

    fn note_progress(&self, attempt: &mut Attempt, rows: &Arrivals, cx: &mut KeyContext) {
        let Some(progress) = &mut attempt.progress else { return };
        let taken = attempt
            .runs
            .iter()
            .flat_map(|run| run.position)
            .fold(progress.taken, |set, at| set | 1 << at);
        if std::mem::replace(&mut progress.taken, taken) != taken && attempt.complete.is_empty() {
            let row = self.measure(attempt.runs[0].over(rows, attempt.first), cx);
            cx.signals.push(MatchSignal::Advanced(row, *progress));
        }
    }

    /// Reports the matches that are due. `arrival` is the number of a row that has just come.
    fn report(
        &self,
        Partition { rows, attempts, .. }: &mut Partition,
        arrival: Option<u64>,
        cx: &mut KeyContext,
    ) {
        // Attempts that begin before this row are skipped.
        let (now, mut resumption) = (cx.now, 0);
        for attempt in attempts.iter_mut().filter(|attempt| !attempt.complete.is_empty()) {
            let has_failed = attempt.runs.is_empty()
                && arrival
                    .is_some_and(|it| !self.has_left(attempt.begin, attempt.began_at, it, now));
            let is_whole = attempt.complete.iter().any(|run| self.position(run).next.is_empty());
            let is_terminated = self.plan.or_terminated && (has_failed || is_whole);
            // Esper waits only for a match that is first complete in the first half of its interval.
            let waits = |interval: Period| {
                let elapsed = (now - attempt.began_at).millis();
                elapsed < interval.millis()
                    && (attempt.is_waiting || elapsed.saturating_mul(2) < interval.millis())
            };
            attempt.is_waiting = self.plan.interval.is_some_and(waits) && !is_terminated;
            if attempt.is_waiting {
                continue;
            }
            for run in std::mem::take(&mut attempt.complete) {
                if attempt.first < resumption && !self.plan.all_matches {
                    continue;
                }
                let row = self.measure(run.over(rows, attempt.first), cx);
                cx.signals.push(MatchSignal::Complete(row, attempt.progress.take()));
                resumption = resumption.max(match self.plan.skip {
                    Skip::PastLastRow => attempt.first + run.len() as u64,
                    Skip::ToNextRow => attempt.first + 1,
                    Skip::ToCurrentRow => 0,
                });
            }
        }
        if self.plan.interval.is_none() {
            attempts
                .iter_mut()
                .take_while(|it| it.first < resumption)
                .for_each(|it| it.runs.clear());
        }
    }

    /// Lets go of the attempts that are over, and of the rows that nothing needs.
    fn tidy(
        &self,
        Partition { rows, attempts, due }: &mut Partition,
        arrivals: u64,
        cx: &mut KeyContext,
    ) {
        let now = cx.now;
        *due = None;
        attempts.retain_mut(|attempt| {
            if self.has_left(attempt.begin, attempt.began_at, arrivals, now) {
                attempt.runs.clear();
            }
            let limits = [
                self.plan.within.filter(|_| !attempt.runs.is_empty()),
                self.plan.interval.filter(|_| !attempt.complete.is_empty()),
            ];
            *due = earliest(
                *due,
                limits.into_iter().flatten().min().map(|limit| attempt.began_at + limit),
            );
            let is_over = attempt.runs.is_empty() && attempt.complete.is_empty();
            cx.signals.extend(attempt.progress.filter(|_| is_over).map(MatchSignal::Expired));
            !is_over
        });
        rows.keep(attempts.first().map(|oldest| oldest.first), self.remembered);
    }
}
