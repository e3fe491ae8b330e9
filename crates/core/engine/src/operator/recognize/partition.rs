//! The rows and attempts of one `partition by` value in a `match_recognize`, and the rules for
//! reporting its matches.
//!
//! A *thread* is one way in which an attempt's rows fit the pattern, and a *position* is a state of
//! the pattern's automaton.

use portent_event::{Period, Timestamp, Value};
use portent_plan::{AfterMatchSkip, AutomatonPosition};
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use super::Recognize;
use super::attempt::{Attempt, Thread};
use super::row_buffer::RowBuffer;
use crate::collections::{earliest, prefetch};
use crate::expr::Env;
use crate::operator::key_context::{AttemptProgress, KeyContext, MatchSignal};

/// A bit set of the automaton positions that threads have already claimed for the current row.
struct Occupied(SmallVec<[u64; 2]>);

impl Occupied {
    /// Adds a position. Returns false if it was already taken.
    fn claim(&mut self, position: usize) -> bool {
        let (word, bit) = (&mut self.0[position / 64], 1 << (position % 64));
        std::mem::replace(word, *word | bit) & bit == 0
    }
}

/// The rows and the open attempts of one `partition by` value.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct RecognizePartition {
    rows: RowBuffer,
    /// The open attempts, oldest first.
    attempts: Vec<Attempt>,
    /// When the next time limit or `interval` of an attempt ends.
    pub(super) due: Option<Timestamp>,
}

impl RecognizePartition {
    /// Whether the partition holds no rows, so that it can be dropped.
    pub(super) fn is_idle(&self) -> bool {
        self.rows.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        let of_attempt = |it: &Attempt| {
            size_of::<Attempt>() + size_of_val(&*it.threads) + size_of_val(&*it.complete)
        };
        self.rows.bytes() + self.attempts.iter().map(of_attempt).sum::<usize>()
    }

    pub(super) fn prefetch(&self) {
        self.rows.prefetch();
        prefetch(&*self.attempts);
    }

    /// Abandons all attempts, so that none gives a match, and returns their number.
    pub(super) fn abandon(&mut self, cx: &mut KeyContext) -> usize {
        let count = self.attempts.len();
        cx.signals
            .extend(self.attempts.drain(..).filter_map(|it| it.progress.map(MatchSignal::Failed)));
        count
    }
}

impl Recognize {
    /// The automaton position that took the thread's last row.
    fn position(&self, thread: &Thread) -> &AutomatonPosition {
        &self.plan.automaton.positions[thread.position.expect("it has taken a row")]
    }

    /// Whether an attempt's first row has expired from the rule's window.
    fn has_expired(&self, attempt: &Attempt, arrivals: u64, now: Timestamp) -> bool {
        self.plan.length.is_some_and(|length| arrivals - attempt.start_row >= length as u64)
            || self.plan.within.is_some_and(|period| attempt.start_time + period <= now)
    }

    /// Adds an event as the partition's newest row, offers it to every attempt, and reports the
    /// matches that are due. `number` is the row's number among the rows of all partitions.
    pub(super) fn take_row(
        &self,
        partition: &mut RecognizePartition,
        event: &[Value],
        number: u64,
        cx: &mut KeyContext,
    ) {
        let RecognizePartition { rows, attempts, .. } = &mut *partition;
        let previous = self.plan.previous.iter().zip(&self.previous).map(|(plan, value)| {
            let row = rows.latest(plan.back.checked_sub(1)?)?;
            Some(value.get(&Env { row, ..cx.env() }))
        });
        let previous = SmallVec::<[Value; 4]>::from_iter(previous.map(Value::from));
        attempts.push(Attempt {
            first: rows.push(event, &previous),
            start_row: number,
            start_time: cx.now,
            threads: SmallVec::from_buf([Thread::default()]),
            complete: Vec::new(),
            is_waiting: false,
            progress: None,
        });

        let mut occupied = Occupied(smallvec![0; self.plan.automaton.positions.len().div_ceil(64)]);
        let skips_overlaps =
            self.plan.skip == AfterMatchSkip::PastLastRow && !self.plan.all_matches;
        let mut has_match = false;
        for attempt in attempts.iter_mut() {
            if self.has_expired(attempt, number, cx.now) {
                attempt.threads.clear();
            } else if !self.earliest_wins {
                occupied.0.fill(0);
            }
            self.advance(attempt, rows, &mut occupied, cx);
            let is_overlapped = has_match && skips_overlaps;
            has_match |= !is_overlapped && self.note_matches(attempt);
            self.note_progress(attempt, rows, cx);
            attempt.threads.retain(|thread| !self.position(thread).next.is_empty());
        }
        self.report(partition, Some(number), cx);
        self.prune(partition, number, cx);
    }

    /// Fires a partition's timer: reports the matches that are due, and drops expired attempts.
    pub(super) fn time_out(
        &self,
        partition: &mut RecognizePartition,
        arrivals: u64,
        cx: &mut KeyContext,
    ) {
        cx.budget.charge(partition.attempts.len());
        self.report(partition, None, cx);
        self.prune(partition, arrivals, cx);
    }

    /// Advances an attempt's threads by the newest row. If that is the attempt's first row and
    /// progress is reported, also gives the attempt an id. `occupied` has the positions that
    /// higher-priority threads have claimed. If `is_memoryless`, no other thread may take them.
    fn advance(
        &self,
        attempt: &mut Attempt,
        rows: &RowBuffer,
        occupied: &mut Occupied,
        cx: &mut KeyContext,
    ) {
        let Attempt { threads, first, .. } = attempt;
        let opens = threads.first().is_some_and(|it| it.position.is_none());
        for mut thread in std::mem::take(threads) {
            if cx.budget.is_exhausted() {
                break;
            }
            let mut next_positions = self.next_positions(thread.over(rows, *first), cx);
            next_positions.retain(|position| !self.is_memoryless || occupied.claim(*position));
            for (index, &position) in next_positions.iter().enumerate() {
                let is_last = index + 1 == next_positions.len();
                let mut thread = if is_last { std::mem::take(&mut thread) } else { thread.clone() };
                thread.take(position, self.plan.automaton.positions[position].variable);
                threads.push(thread);
            }
        }
        if opens && !threads.is_empty() && cx.attempt_ids.is_some() {
            let deadline = self.plan.within.map(|period| cx.now + period);
            attempt.progress = Some(AttemptProgress { id: cx.open_attempt(), taken: 0, deadline });
        }
    }

    /// Records the matches that the newest row completes. Returns true if there are any.
    fn note_matches(&self, Attempt { threads, complete, .. }: &mut Attempt) -> bool {
        let mut matches = threads.iter().filter(|thread| self.position(thread).is_final).peekable();
        let Some(&best) = matches.peek() else { return false };
        match complete.first_mut() {
            _ if self.plan.all_matches => complete.extend(matches.cloned()),
            Some(shorter) => *shorter = best.clone(),
            None => complete.push(best.clone()),
        }
        true
    }

    /// Sends [`MatchSignal::Advanced`] if an attempt without a match has reached a new position.
    fn note_progress(&self, attempt: &mut Attempt, rows: &RowBuffer, cx: &mut KeyContext) {
        let Some(progress) = &mut attempt.progress else { return };
        let positions = attempt.threads.iter().flat_map(|thread| thread.position);
        let taken = positions.fold(progress.taken, |set, at| set | 1 << at);
        if std::mem::replace(&mut progress.taken, taken) != taken && attempt.complete.is_empty() {
            let row = self.measure(attempt.threads[0].over(rows, attempt.first), cx);
            cx.signals.push(MatchSignal::Advanced(row, *progress));
        }
    }

    /// Reports the matches that are due. `arrival` is the number of the row that has just arrived,
    /// or `None` when a timer has fired.
    fn report(
        &self,
        partition: &mut RecognizePartition,
        arrival: Option<u64>,
        cx: &mut KeyContext,
    ) {
        let RecognizePartition { rows, attempts, .. } = partition;
        let now = cx.now;
        // The row at which matching resumes, as `after match skip` requires. Attempts that begin
        // before it are skipped.
        let mut resumption = 0;
        for attempt in attempts.iter_mut().filter(|attempt| !attempt.complete.is_empty()) {
            let has_failed = attempt.threads.is_empty()
                && arrival.is_some_and(|it| !self.has_expired(attempt, it, now));
            let is_whole =
                attempt.complete.iter().any(|thread| self.position(thread).next.is_empty());
            let is_terminated = self.plan.or_terminated && (has_failed || is_whole);
            // As in Esper, a match waits for the `interval` to end only if it was first completed
            // in the first half of that interval.
            let waits = |interval: Period| {
                let elapsed = (now - attempt.start_time).millis();
                elapsed < interval.millis()
                    && (attempt.is_waiting || elapsed.saturating_mul(2) < interval.millis())
            };
            attempt.is_waiting = self.plan.interval.is_some_and(waits) && !is_terminated;
            if attempt.is_waiting {
                continue;
            }
            for thread in std::mem::take(&mut attempt.complete) {
                if attempt.first < resumption && !self.plan.all_matches {
                    continue;
                }
                let row = self.measure(thread.over(rows, attempt.first), cx);
                cx.signals.push(MatchSignal::Complete(row, attempt.progress.take()));
                resumption = resumption.max(match self.plan.skip {
                    AfterMatchSkip::PastLastRow => attempt.first + thread.len() as u64,
                    AfterMatchSkip::ToNextRow => attempt.first + 1,
                    AfterMatchSkip::ToCurrentRow => 0,
                });
            }
        }
        if self.plan.interval.is_none() {
            let skipped = attempts.iter_mut().take_while(|it| it.first < resumption);
            skipped.for_each(|it| it.threads.clear());
        }
    }

    /// Drops finished attempts and unneeded rows, and sets the partition's timer.
    fn prune(&self, partition: &mut RecognizePartition, arrivals: u64, cx: &mut KeyContext) {
        let RecognizePartition { rows, attempts, due } = partition;
        *due = None;
        attempts.retain_mut(|attempt| {
            if self.has_expired(attempt, arrivals, cx.now) {
                attempt.threads.clear();
            }
            let limits = [
                self.plan.within.filter(|_| !attempt.threads.is_empty()),
                self.plan.interval.filter(|_| !attempt.complete.is_empty()),
            ];
            let limit = limits.into_iter().flatten().min();
            *due = earliest(*due, limit.map(|limit| attempt.start_time + limit));
            let is_over = attempt.threads.is_empty() && attempt.complete.is_empty();
            cx.signals.extend(attempt.progress.filter(|_| is_over).map(MatchSignal::Failed));
            !is_over
        });
        rows.keep(attempts.first().map(|oldest| oldest.first), self.max_prev_rows);
    }
}
