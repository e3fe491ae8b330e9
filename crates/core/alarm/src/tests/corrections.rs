//! End-to-end tests of corrections: for each late reading, an entity's readings are replayed, and
//! an alarm board applies the difference. A *quiet* update is one that notifies nobody.

use std::collections::BTreeMap;

use portent_event::{Period, Timestamp};

use super::{at, seconds};
use crate::*;

/// The [`Basis`] of a condition that is judged on every reading, without batching.
const READINGS: Basis = Basis::Readings { batch_period: seconds(0), batch_length: 1 };
const NO_ON_DELAY: Policy =
    Policy { on_delay: seconds(0), off_delay: Some(seconds(10)), latches: false, basis: READINGS };

/// A reading's time in seconds, and its severity level. The level is `None` for a normal reading.
type Reading = (i64, Option<u32>);

/// An alarm's final state: start time, level, whether it is stale, end time, and detail (the second
/// of the reading that last changed it).
type FinalAlarm = (Timestamp, u32, bool, Option<Timestamp>, i64);

/// One entity's readings under the rule `hot`, and the board that gets their corrections.
#[derive(Default)]
struct Simulation {
    policy: Policy,
    /// The readings so far, sorted by time.
    readings: Vec<Reading>,
    now: Timestamp,
    board: Board<i64>,
    /// How many transitions the board has been sent.
    sent: usize,
    /// One line of text for each update since the last check, except audit-trail-only ones.
    updates: Vec<String>,
    /// The latest state of each alarm that has not been cancelled, by id.
    alarms: BTreeMap<String, FinalAlarm>,
}

impl Simulation {
    fn new(policy: Policy) -> Self {
        Self { policy, ..Self::default() }
    }

    /// The signal for a reading. A reading with a level is abnormal. One without a level clears the
    /// alarm, if the policy latches.
    fn signal(&self, level: Option<u32>) -> Signal {
        let clearance = Clearance { rule: "hot".to_owned(), ..Clearance::default() };
        let clears = Vec::from_iter((level.is_none() && self.policy.latches).then_some(clearance));
        let (verdict, level) = (level.map(|_| Verdict::Abnormal), level.unwrap_or(0));
        Signal { verdict, level, policy: self.policy, clears, ..Signal::default() }
    }

    /// Runs all readings. Returns the final state, and the transitions after the first `skipped`
    /// readings.
    fn run(&self, skipped: usize) -> (Conditions<i64>, Vec<Transition<i64>>) {
        let (mut conditions, mut all, mut first) = (Conditions::default(), Vec::new(), 0);
        for (number, &(second, level)) in self.readings.iter().enumerate() {
            let emit = &mut |transition| all.push(transition);
            conditions.note_event(at(second));
            conditions.handle_match("hot", self.signal(level), at(second), || second, emit);
            let scoped = ScopedVerdict {
                verdict: level.map_or(Verdict::Normal, |_| Verdict::Abnormal),
                key: KeyPattern::Parts(Vec::new()),
                sensor: None,
                quantity: None,
                series: 0,
                retention: Period::default(),
            };
            conditions.handle_verdict("hot", &scoped, at(second), emit);
            if number + 1 == skipped {
                first = all.len();
            }
        }
        conditions.advance(self.now, &mut |transition| all.push(transition));
        (conditions, all.split_off(first))
    }

    /// Inserts a reading in time order, replays up to `now`, and sends the corrections to the
    /// board. The replay starts `extra_replayed` readings before the inserted one.
    fn arrive(&mut self, now: i64, reading: Option<Reading>, extra_replayed: usize) {
        let is_before = |own: &Reading| reading.is_none_or(|new| own.0 <= new.0);
        let index = self.readings.partition_point(is_before);
        let (_, old) = self.run(index.saturating_sub(extra_replayed));
        self.readings.splice(index..index, reading);
        self.now = at(now);
        let (conditions, new) = self.run(index.saturating_sub(extra_replayed));
        let mut corrections = Vec::new();
        conditions.reconcile(&old, &new, self.now, &mut |it| corrections.push(it));
        for transition in corrections {
            self.sent += 1;
            let origin = Origin { id: format!("t{}", self.sent), ..Origin::default() };
            self.on_board(|board, listener| board.handle_transition(origin, transition, listener));
        }
    }

    /// Saves and restores the board, advances it to `now`, runs `work` on it, and records the
    /// updates.
    fn on_board(&mut self, work: impl FnOnce(&mut Board<i64>, &mut dyn FnMut(Update<i64>))) {
        self.board = postcard::from_bytes(&postcard::to_stdvec(&self.board).unwrap()).unwrap();
        let listener = &mut |Update { alarm, change, is_quiet, .. }: Update<i64>| {
            let Alarm { id, time, level, is_stale, ended, state, detail, .. } = alarm.clone();
            let span = [Some(time), ended].map(|it| it.map(|it| (it.millis() / 1_000).to_string()));
            let span = span.map(Option::unwrap_or_default).join("..");
            self.updates.extend((!is_quiet).then(|| format!("{id} {span} {change:?}: {state:?}")));
            match change {
                Change::Cancelled => self.alarms.remove(&id),
                _ => self.alarms.insert(id, (time, level, is_stale, ended, detail)),
            };
        };
        self.board.advance(self.now, listener);
        work(&mut self.board, listener);
    }

    /// Applies an operator's action to the alarm with this id.
    fn act(&mut self, id: &str, action: Action) {
        let identity = &Identity { subject: Subject::of_rule("hot"), ..Identity::default() };
        let now = self.now;
        self.on_board(|board, listener| board.handle_action((identity, id), action, now, listener));
    }

    /// Passes a match to the board. `is_tracked` says that the matcher also sends transitions for
    /// the match's condition.
    fn send_match(&mut self, id: &str, second: i64, is_tracked: bool) {
        let origin = Origin { id: id.to_owned(), ..Origin::default() };
        let (time, rule, signal) = (at(second), "hot".to_owned(), self.signal(Some(4)));
        let matched = Match { origin, time, rule, is_tracked, signal, detail: second };
        self.on_board(|board, listener| board.handle_match(matched, listener));
    }

    /// Delivers a reading at second `now`, and asserts that the notifying updates are `expected`.
    #[track_caller]
    fn check(&mut self, now: i64, reading: impl Into<Option<Reading>>, expected: &[&str]) {
        self.arrive(now, reading.into(), 0);
        assert_eq!(std::mem::take(&mut self.updates), expected);
    }
}

#[test]
fn an_alarm_that_still_holds_keeps_its_id_and_is_not_repeated() {
    let mut sim = Simulation::new(NO_ON_DELAY);
    sim.check(10, (10, Some(4)), &["t1 10.. Raised: Raised"]);
    sim.check(12, (11, Some(4)), &[]);
    sim.check(13, (5, Some(4)), &["t1 5.. Corrected: Raised"]);
    sim.check(40, (20, None), &["t1 5..30 Cleared(Normal): Cleared"]);
    sim.check(41, (15, None), &["t1 5..25 Corrected: Cleared"]);
    sim.act("t1", Action::Acknowledge);
    sim.check(42, None, &["t1 5..25 Acknowledged: Closed"]);
    sim.check(43, (24, Some(4)), &["t1 5.. Corrected: Acknowledged"]);
}

#[test]
fn an_alarm_that_a_late_reading_disproves_is_cancelled_even_after_it_has_closed() {
    let mut sim = Simulation::new(Policy { on_delay: seconds(10), ..NO_ON_DELAY });
    sim.check(15, (0, Some(4)), &["t1 10.. Raised: Raised"]);
    sim.check(40, (20, None), &["t1 10..30 Cleared(Normal): Cleared"]);
    sim.check(6 * 86_400, (5, None), &["t1 10..30 Cancelled: Closed"]);
}

#[test]
fn a_late_reading_that_reveals_an_older_episode_leaves_the_current_alarm_unchanged() {
    let mut sim = Simulation::new(NO_ON_DELAY);
    sim.check(100, (50, None), &[]);
    sim.check(100, (100, Some(4)), &["t1 100.. Raised: Raised"]);
    let history = ["t2 40.. Raised: Raised", "t2 40..60 Cleared(Normal): Cleared"];
    sim.check(101, (40, Some(4)), &history);
}

#[test]
fn after_an_operator_has_cleared_an_alarm_the_next_match_raises_another() {
    let mut sim = Simulation::new(NO_ON_DELAY);
    sim.check(0, (0, Some(4)), &["t1 0.. Raised: Raised"]);
    sim.act("t1", Action::Clear);
    sim.check(5, (5, Some(4)), &["t1 0..0 Cleared(Operator): Closed"]);
    sim.send_match("m5", 5, true);
    sim.check(30, (6, None), &["m5 5.. Raised: Raised", "m5 5..16 Cleared(Normal): Cleared"]);
}

#[test]
fn transitions_in_flight_do_not_bring_back_the_alarm_of_a_removed_rule() {
    let mut sim = Simulation::new(NO_ON_DELAY);
    sim.check(0, (0, Some(4)), &["t1 0.. Raised: Raised"]);
    sim.on_board(|board, listener| board.keep_rules("", &[], listener));
    sim.check(5, (5, Some(6)), &["t1 0..0 Cleared(RuleRemoved): Closed"]);
}

#[test]
fn transitions_continue_an_alarm_that_the_board_raised_from_a_match() {
    let mut sim = Simulation::new(NO_ON_DELAY);
    sim.send_match("m0", 0, false);
    sim.check(5, (5, Some(4)), &["m0 0.. Raised: Raised"]);
    sim.send_match("m5", 5, true);
    sim.check(60, (50, None), &["m0 0..60 Cleared(Normal): Cleared"]);

    let mut sim = Simulation::new(NO_ON_DELAY);
    sim.send_match("m0", 0, false);
    let lapsed = ["m0 0.. Raised: Raised", "m0 0..10 Cleared(Lapsed): Cleared"];
    sim.check(20, (5, Some(4)), &[lapsed[0], lapsed[1], "m0 0.. Corrected: Raised"]);
}

#[test]
fn any_order_of_arrival_ends_with_the_same_alarms_as_the_sorted_readings() {
    let mut kinds = BTreeMap::<String, usize>::new();
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let lack = Basis::Lack { window: seconds(60), is_batch: rng.bool() };
        let mut sim = Simulation::new(Policy {
            on_delay: seconds(rng.i64(0..3) * 15),
            off_delay: Some(seconds(rng.i64(0..3) * 20)),
            latches: rng.u8(..4) == 0,
            basis: [READINGS, READINGS, Basis::Matches, lack][rng.usize(..4)],
        });
        let (mut second, mut level, mut arrivals) = (0, None, Vec::new());
        for _ in 0..40 {
            second += [0, 5, 5, 5, 10, 10, 200, 400, 90_000][rng.usize(..9)];
            if rng.u8(..3) == 0 {
                level = rng.bool().then(|| rng.u32(3..6));
            }
            let delay = [0, 0, rng.i64(0..60), rng.i64(0..200_000)][rng.usize(..4)];
            arrivals.push((second + delay, (second, level)));
        }
        arrivals.sort_by_key(|(arrival, _)| *arrival);
        for (arrival, reading) in arrivals {
            sim.arrive(arrival, None, 0);
            sim.arrive(arrival, Some(reading), rng.usize(..4));
        }

        let mut sorted = BTreeMap::new();
        for Transition { episode: it, .. } in sim.run(0).1 {
            let ended = it.end.map(|(time, _)| time);
            sorted.insert(it.raised, (it.raised, it.level, it.is_stale, ended, it.detail));
        }
        let mut outcomes = Vec::from_iter(sim.alarms.into_values());
        outcomes.sort();
        assert_eq!(outcomes, Vec::from_iter(sorted.into_values()), "seed {seed}");
        for line in sim.updates {
            *kinds.entry(line.split(' ').nth(2).unwrap().to_owned()).or_default() += 1;
        }
    }
    for kind in ["Cancelled:", "Corrected:", "Repeated:", "Deescalated:", "Closed(Stale):"] {
        assert!(kinds[kind] > 20, "{kinds:?}");
    }
}
