//! Tests of the alarm [`Board`]. Most run a script of matches and operator actions, and expect one
//! line of text for each update. The board derives the alarms' conditions from the matches.

use std::collections::BTreeMap;

use super::{at, seconds};
use crate::*;

/// The policy of an alarm that clears a minute after its last match.
const LAPSES: Policy = Policy {
    on_delay: seconds(0),
    off_delay: Some(seconds(60)),
    latches: false,
    basis: Basis::Matches,
};
/// The policy of an alarm that lasts until a match clears it.
const LATCHES: Policy = Policy { off_delay: None, latches: true, ..LAPSES };

/// One operation of a test script. Times are in seconds.
#[derive(Clone, Debug)]
enum Op {
    /// Advances the board's clock to this second.
    Tick(i64),
    /// An outage, with its start and its end.
    Outage(i64, i64),
    /// A match. The board's clock first advances to the match's time, unless the match is late.
    Match(Box<Match<()>>),
    /// An operator's action on entity `T1`'s alarm. The number selects the alarm by the second of
    /// the match that raised it.
    Act(Action, i64),
    RemoveRule,
}

/// An abnormal match for entity `T1`, with the id `m{second}`, as modified by `edit`.
fn match_at(second: i64, edit: impl FnOnce(&mut Match<()>)) -> Op {
    let signal =
        Signal { verdict: Some(Verdict::Abnormal), level: 3, policy: LAPSES, ..Signal::default() };
    let (id, rule, entity) = (format!("m{second}"), "rule".to_owned(), "T1".to_owned());
    let origin = Origin { id, entity, ..Origin::default() };
    let mut it = Match { origin, time: at(second), rule, signal, ..Match::default() };
    edit(&mut it);
    Op::Match(Box::new(it))
}

/// A plain abnormal match, under the policy [`LAPSES`].
fn bad(second: i64) -> Op {
    with_policy(LAPSES, second)
}

/// An abnormal match under this policy.
fn with_policy(policy: Policy, second: i64) -> Op {
    match_at(second, |it| it.signal.policy = policy)
}

/// An abnormal match under the policy [`LATCHES`].
fn latched(second: i64) -> Op {
    with_policy(LATCHES, second)
}

/// An abnormal match with this severity level.
fn level(second: i64, level: u32) -> Op {
    match_at(second, |it| it.signal.level = level)
}

/// A match with this verdict.
fn with_verdict(second: i64, verdict: Verdict) -> Op {
    match_at(second, |it| it.signal.verdict = Some(verdict))
}

/// An abnormal match that is part of a backlog: too late for a correction.
fn late(second: i64) -> Op {
    match_at(second, |it| it.origin.is_late = true)
}

/// A match of another rule, which clears the tested rule's alarm for an entity and sensor.
fn clearing(second: i64, entity: &str, sensor: Option<&str>) -> Op {
    let (rule, sensor) = ("rule".to_owned(), sensor.map(str::to_owned));
    match_at(second, |it| {
        (it.rule, it.origin.entity) = ("other".to_owned(), entity.to_owned());
        let clears = vec![Clearance { rule, sensor, key: String::new() }];
        it.signal = Signal { clears, ..Signal::default() };
    })
}

fn apply(board: &mut Board<()>, op: Op, listener: &mut dyn FnMut(Update<()>)) {
    match op {
        Op::Tick(second) => board.advance(at(second), listener),
        Op::Outage(from, to) => {
            board.advance(at(from), listener);
            board.note_outage(seconds(to - from));
            board.advance(at(to), listener);
        }
        Op::Match(it) => {
            if !it.origin.is_late {
                board.advance(it.time, listener);
            }
            board.handle_match(*it, listener);
        }
        Op::Act(action, second) => {
            let subject = Subject::of_rule("rule");
            let identity = Identity { entity: "T1".to_owned(), subject, ..Identity::default() };
            board.handle_action((&identity, &format!("m{second}")), action, at(-1), listener);
        }
        Op::RemoveRule => board.keep_rules("", &["other".to_owned()], listener),
    }
}

/// An update as one line: its second, the alarm's id, the change, the state and any flags.
fn describe(Update { alarm, change, time, is_quiet, .. }: &Update<()>) -> String {
    let state = format!("{:?}", alarm.state);
    let state = state.split('(').next().unwrap_or_default();
    let flags = [(alarm.is_chattering, " chattering"), (*is_quiet, " quietly")];
    let flags = String::from_iter(flags.into_iter().filter_map(|(is, flag)| is.then_some(flag)));
    format!("{} {} {change:?}: {state}{flags}", time.millis() / 1_000, alarm.id)
}

/// Runs a script on `board`, and asserts that its updates are the `expected` lines.
#[track_caller]
fn check_on(mut board: Board<()>, ops: impl IntoIterator<Item = Op>, expected: &[&str]) {
    let mut lines = Vec::new();
    for op in ops {
        apply(&mut board, op, &mut |update| lines.push(describe(&update)));
    }
    assert_eq!(lines, expected);
}

/// Runs a script on a new board, and asserts that its updates are the `expected` lines.
#[track_caller]
fn check(ops: impl IntoIterator<Item = Op>, expected: &[&str]) {
    check_on(Board::default(), ops, expected);
}

#[test]
fn consecutive_matches_are_one_alarm_which_clears_and_later_closes() {
    check(
        (0..9).map(bad).chain([Op::Tick(67), Op::Tick(100_000)]),
        &[
            "0 m0 Raised: Raised",
            "68 m0 Cleared(Lapsed): Cleared",
            "86468 m0 Closed(Unacknowledged): Closed quietly",
        ],
    );
}

#[test]
fn each_match_counts_once_even_at_one_instant() {
    let (mut board, mut counts) = (Board::default(), Vec::new());
    for op in [bad(0), bad(0), bad(1), level(1, 4), level(1, 4), Op::Act(Action::Clear, 0)] {
        apply(&mut board, op, &mut |update| counts.push(update.alarm.matches));
    }
    assert_eq!(counts, [1, 4, 5]);
}

#[test]
fn an_alarm_whose_level_rises_must_be_acknowledged_again() {
    let acknowledge = || Op::Act(Action::Acknowledge, 0);
    check(
        [bad(0), acknowledge(), acknowledge(), level(1, 2), level(2, 5), acknowledge(), bad(62)],
        &[
            "0 m0 Raised: Raised",
            "-1 m0 Acknowledged: Acknowledged",
            "-1 m0 Acknowledged: Acknowledged quietly",
            "1 m0 Deescalated: Acknowledged",
            "2 m0 Escalated: Raised",
            "-1 m0 Acknowledged: Acknowledged",
            "62 m0 Cleared(Lapsed): Closed",
            "62 m62 Raised: Raised",
        ],
    );
}

#[test]
fn an_action_reaches_only_the_alarm_that_it_names() {
    let acknowledge = |second| Op::Act(Action::Acknowledge, second);
    check(
        [bad(0), bad(100), acknowledge(0), Op::Tick(200), acknowledge(100), acknowledge(100)],
        &[
            "0 m0 Raised: Raised",
            "60 m0 Cleared(Lapsed): Cleared",
            "100 m0 Closed(Superseded): Closed quietly",
            "100 m100 Raised: Raised",
            "160 m100 Cleared(Lapsed): Cleared",
            "-1 m100 Acknowledged: Closed",
        ],
    );
}

#[test]
fn a_condition_shorter_than_the_on_delay_raises_no_alarm() {
    let slow = |second| with_policy(Policy { on_delay: seconds(30), ..LAPSES }, second);
    let ops =
        [slow(0), slow(29), slow(100), with_verdict(110, Verdict::Normal), slow(130), slow(160)];
    check(ops, &["160 m160 Raised: Raised"]);

    let slow = |second| with_policy(Policy { on_delay: seconds(30), ..LATCHES }, second);
    let ops = [slow(0), clearing(29, "T1", None), slow(100), slow(110), Op::Tick(900)];
    check(ops, &["130 m110 Raised: Raised"]);
}

#[test]
fn a_value_in_the_deadband_keeps_an_alarm_raised_but_raises_no_new_one() {
    let near = |s| with_verdict(s, Verdict::Deadband);
    let normal = |s| with_verdict(s, Verdict::Normal);
    let ops = [near(0), bad(10), near(50), near(100), normal(150), near(170)];
    check(ops, &["10 m10 Raised: Raised", "160 m10 Cleared(Lapsed): Cleared"]);
}

#[test]
fn a_latched_alarm_lasts_until_its_own_clearing_match() {
    let others = [clearing(5, "T2", None), clearing(6, "T1", Some("AAA1")), Op::Tick(900_000)];
    let ops = [latched(0)].into_iter().chain(others).chain([clearing(900_000, "T1", None)]);
    check(ops, &["0 m0 Raised: Raised", "900000 m0 Cleared(Matched): Cleared"]);
    let slow = |second| with_policy(Policy { off_delay: Some(seconds(20)), ..LATCHES }, second);
    let clear = |second| clearing(second, "T1", None);
    let ops = [slow(0), clear(10), slow(29), clear(100), clear(110), Op::Tick(200)];
    check(ops, &["0 m0 Raised: Raised", "120 m0 Cleared(Matched): Cleared"]);
}

#[test]
fn shelving_silences_recurrences_and_unshelving_shows_the_current_state() {
    let shelve = |until| Op::Act(Action::Shelve(at(until)), 0);
    check(
        [bad(0), shelve(130), level(100, 4), Op::Tick(140), shelve(500), Op::Tick(600)],
        &[
            "0 m0 Raised: Raised",
            "-1 m0 Shelved: Shelved",
            "60 m0 Cleared(Lapsed): Shelved quietly",
            "100 m0 Recurred: Shelved quietly",
            "100 m0 Escalated: Shelved quietly",
            "130 m0 Unshelved: Raised",
            "-1 m0 Shelved: Shelved",
            "160 m0 Cleared(Lapsed): Shelved quietly",
            "500 m0 Unshelved: Closed",
        ],
    );
}

#[test]
fn the_third_alarm_in_quick_succession_is_flagged_as_chattering() {
    let (mut board, mut flags) = (Board::default(), Vec::new());
    for op in [0, 100, 200, 300, 960, 1_100].map(bad) {
        apply(&mut board, op, &mut |update| {
            flags.extend((update.change == Change::Raised).then_some(update.alarm.is_chattering));
        });
    }
    assert_eq!(flags, [false, false, true, true, false, false]);
}

#[test]
fn an_outage_pauses_delays_but_not_shelving() {
    let ops = [bad(0), Op::Act(Action::Shelve(at(500)), 0), Op::Outage(10, 1_000), bad(1_049)];
    check(ops, &["0 m0 Raised: Raised", "-1 m0 Shelved: Shelved", "10 m0 Unshelved: Raised"]);
}

#[test]
fn each_burst_of_late_matches_raises_an_alarm_separate_from_the_live_one() {
    let backlog = [100, 101, 102, 2_000, 2_001].map(late);
    check(
        [bad(5_000)].into_iter().chain(backlog).chain([bad(5_050), Op::Tick(5_100)]),
        &[
            "5000 m5000 Raised: Raised",
            "100 m100 Raised: Raised",
            "162 m100 Cleared(Lapsed): Cleared",
            "2000 m100 Closed(Superseded): Closed quietly",
            "2000 m2000 Raised: Raised",
            "2061 m2000 Cleared(Lapsed): Cleared",
        ],
    );
    check(
        [bad(0), Op::Act(Action::Shelve(at(500)), 0), late(-900)],
        &["0 m0 Raised: Raised", "-1 m0 Shelved: Shelved", "-900 m-900 Raised: Shelved quietly"],
    );
}

#[test]
fn the_on_delay_of_late_matches_elapses_by_their_own_times_not_the_boards_clock() {
    let late = |second| {
        match_at(second, |it| {
            it.origin.is_late = true;
            it.signal.policy = Policy { on_delay: seconds(10), ..LATCHES };
        })
    };
    check([Op::Tick(100), late(92), Op::Tick(200)], &[]);
    check([Op::Tick(100), late(50), late(65)], &["60 m50 Raised: Raised"]);
}

#[test]
fn an_operator_or_the_removal_of_its_rule_ends_an_alarm() {
    check(
        [latched(0), Op::Act(Action::Clear, 0), latched(5), Op::RemoveRule],
        &[
            "0 m0 Raised: Raised",
            "-1 m0 Cleared(Operator): Closed",
            "5 m5 Raised: Raised",
            "5 m5 Cleared(RuleRemoved): Closed",
        ],
    );
}

#[test]
fn a_full_board_evicts_cleared_alarms_before_active_ones() {
    let of = |second: i64| match_at(second, |it| it.origin.entity = second.to_string());
    check_on(
        Board::with_capacity(2),
        [0, 50, 70, 80].map(of),
        &[
            "0 m0 Raised: Raised",
            "50 m50 Raised: Raised",
            "60 m0 Cleared(Lapsed): Cleared",
            "70 m70 Raised: Raised",
            "70 m0 Closed(Evicted): Closed quietly",
            "80 m80 Raised: Raised",
            "80 m50 Closed(Evicted): Closed",
        ],
    );
}

#[test]
fn an_entity_that_fills_the_board_loses_only_its_own_alarms() {
    let (mut board, mut evicted) = (Board::with_capacity(100), Vec::new());
    let good = (0..20).map(|number| (format!("T{number}"), 0));
    for (entity, sensor) in good.chain((0..500).map(|sensor| ("BAD".to_owned(), sensor))) {
        let verdict = Some(Verdict::Abnormal);
        let signal = Signal { verdict, sensor: sensor.to_string(), ..Signal::default() };
        let origin = Origin { entity, ..Origin::default() };
        board.handle_match(Match::<()> { origin, signal, ..Match::default() }, &mut |update| {
            if update.change != Change::Raised {
                evicted.push((update.identity.entity.clone(), update.change));
            }
        });
    }
    assert_eq!(evicted, vec![("BAD".to_owned(), Change::Closed(Reason::Evicted)); 420]);
}

/// A random operation at second `now`. Actions target the alarm that was raised at `raised`.
fn random_op(rng: &mut fastrand::Rng, now: i64, raised: i64) -> Op {
    let (on_delay, off_delay) = (seconds(rng.i64(0..2) * 20), Some(seconds(rng.i64(1..90))));
    let policy = Policy { on_delay, off_delay, latches: rng.bool(), ..LAPSES };
    let until = at(now + rng.i64(-10..300));
    let actions = [Action::Acknowledge, Action::Shelve(until), Action::Unshelve, Action::Clear];
    match rng.u8(..20) {
        0 => Op::RemoveRule,
        1..4 => clearing(now, "T1", None),
        4..8 => Op::Act(actions[rng.usize(..actions.len())], raised),
        _ => match_at(now, |it| {
            let verdicts =
                [Verdict::Abnormal, Verdict::Abnormal, Verdict::Deadband, Verdict::Normal];
            (it.signal.verdict, it.signal.level) = (rng.choice(verdicts), rng.u32(..7));
            (it.signal.policy, it.origin.entity) = (policy, format!("T{}", rng.u8(1..3)));
            if rng.u8(..5) == 0 {
                (it.origin.is_late, it.time) = (true, at(now - rng.i64(0..900)));
            }
        }),
    }
}

#[test]
fn restoring_and_extra_ticks_change_nothing_and_every_alarm_closes_once() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut plain, mut restored) = (Board::with_capacity(3), Board::with_capacity(3));
        let (mut now, mut raised, mut trails) = (0, 0, BTreeMap::<_, Vec<_>>::new());
        for index in 0..=300 {
            let before = now;
            now += if index == 300 { 1_000_000 } else { rng.i64(1..40) };
            let op = if index == 300 { Op::RemoveRule } else { random_op(&mut rng, now, raised) };
            let (mut expected, mut found) = (Vec::new(), Vec::new());
            for op in [Op::Tick(before), Op::Tick(now), op.clone()] {
                apply(&mut plain, op, &mut |update| {
                    let Alarm { id, revision, state, .. } = update.alarm;
                    raised = id[1..].parse().unwrap();
                    trails.entry(id.clone()).or_default().push((*revision, *state));
                    expected.push(describe(&update));
                });
            }
            for op in [before, rng.i64(before..now), now].map(Op::Tick).into_iter().chain([op]) {
                restored = postcard::from_bytes(&postcard::to_stdvec(&restored).unwrap()).unwrap();
                apply(&mut restored, op, &mut |update| found.push(describe(&update)));
            }
            assert_eq!(found, expected, "seed {seed}");
        }
        assert!(trails.len() > 10, "seed {seed}");
        for trail in trails.values() {
            assert!(trail.iter().map(|(revision, _)| *revision).eq(1..=trail.len() as u32));
            let closed = trail.iter().position(|(_, state)| *state == State::Closed);
            assert_eq!(closed, Some(trail.len() - 1), "seed {seed}");
        }
    }
}

#[test]
fn a_repartition_moves_an_alarm_with_its_condition_whichever_match_raised_it() {
    for action in [Action::Clear, Action::Shelve(at(1_000))] {
        let mut board = Board::<usize>::default();
        let origin = |id: &str| Origin { id: id.to_owned(), ..Origin::default() };
        let transition = |kind, raised, end, detail| {
            let episode = Episode { end, ..Episode::new(raised, 0, detail) };
            Transition { subject: Default::default(), kind, time: raised, episode }
        };
        let is_cleared = action == Action::Clear;
        let first = transition(Kind::Raised, at(0), None, usize::from(is_cleared));
        board.handle_transition(origin("a"), first, &mut |_| {});
        board.handle_action((&Identity::default(), "a"), action, at(1), &mut |_| {});
        if is_cleared {
            let signal = Signal { verdict: Some(Verdict::Abnormal), ..Signal::default() };
            let it = Match { origin: origin("b"), time: at(2), signal, ..Match::default() };
            board.handle_match(Match { is_tracked: true, ..it }, &mut |_| {});
        } else {
            let ended = transition(Kind::Ended, at(0), Some((at(1), Reason::Normal)), 0);
            for transition in [ended, transition(Kind::Raised, at(2), None, 1)] {
                board.handle_transition(origin("b"), transition, &mut |_| {});
            }
        }
        let targets = Board::repartition(vec![board], 2, |_, detail| *detail.unwrap(), &mut |_| {});
        let open = Vec::from_iter(targets.iter().map(|target| target.open_ids().count()));
        assert_eq!(open, [0, 1], "{action:?}");
    }
}

#[test]
fn putting_one_entitys_alarms_in_doubt_does_not_affect_other_entities() {
    let (mut board, mut ends) = (Board::default(), Vec::new());
    for entity in ["", "T1", "T2"] {
        apply(&mut board, match_at(0, |it| it.origin.entity = entity.to_owned()), &mut |_| {});
    }
    board.mark_in_doubt("", "rule", Some("T1"));
    board.mark_in_doubt("", "other", None);
    board.advance(at(60), &mut |update| ends.push(update.change));
    let doubted = Change::Closed(Reason::InDoubt);
    assert_eq!(ends, [doubted, doubted, Change::Cleared(Reason::Lapsed)]);
}
