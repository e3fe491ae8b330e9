//! Tests of retrying and ordering, against simulated destinations.

use std::time::Duration;

use portent_bus::MAX_PAYLOAD_BYTES;
use portent_proto::alarm::v1::Alarm;
use prost::Message;

use super::super::breaker::CircuitBreaker;
use super::*;

const DAY_MS: i64 = 24 * 3_600_000;

fn failure(kind: FailureKind) -> RequestFailure {
    RequestFailure { kind, reason: String::new(), retry_after: None }
}

/// A level 0 update with a unique alarm id, which is not part of a flood.
fn plain_update(sequence: u64) -> Arc<QueuedUpdate> {
    update_of(sequence, &sequence.to_string(), 0, "")
}

fn update_of(sequence: u64, id: &str, level: u32, flood: &str) -> Arc<QueuedUpdate> {
    let alarm = Alarm { id: id.to_owned(), level, flood: flood.to_owned(), ..Alarm::default() };
    Arc::new(QueuedUpdate::new(UpdatePosition(sequence, 0), alarm, &Default::default()))
}

/// Takes the next request's updates from the queue, and returns their sequences.
fn due(queue: &mut RetryQueue, now_ms: i64) -> Vec<u64> {
    let taken = queue.take_due(Order::HighestLevel, now_ms);
    taken.iter().flatten().map(|update| update.position.0).collect()
}

fn queue_with(
    limits: DeliveryLimits,
    updates: impl IntoIterator<Item = Arc<QueuedUpdate>>,
) -> RetryQueue {
    let mut queue = RetryQueue::restore(&Delivery::default(), &limits);
    updates.into_iter().for_each(|update| queue.push(update, 100));
    queue
}

fn queue_of(count: usize) -> RetryQueue {
    queue_with(DeliveryLimits::default(), (0..count as u64).map(plain_update))
}

/// Simulates delivery for a period, at one request a millisecond at most. Returns the sequence and
/// time of each accepted update, and the number of requests.
fn deliver(
    queue: &mut RetryQueue,
    during_ms: std::ops::Range<i64>,
    mut accepts: impl FnMut(&QueuedUpdate, i64) -> bool,
) -> (Vec<(u64, i64)>, usize) {
    let (mut breaker, mut accepted, mut requests) = (CircuitBreaker::default(), Vec::new(), 0);
    for now_ms in during_ms {
        queue.note_saved();
        let may_send = breaker.max_in_flight(1, now_ms) > 0;
        let taken = may_send.then(|| queue.take_due(breaker.order(), now_ms)).flatten();
        for update in taken.iter().flatten() {
            requests += 1;
            let failure = (!accepts(update, now_ms)).then(|| failure(FailureKind::Rejected));
            breaker.note_outcome(failure.as_ref(), now_ms, now_ms);
            if let Some(failure) = failure {
                assert_eq!(queue.fail(update, &failure, now_ms), None);
            } else {
                queue.accept(update);
                accepted.push((update.position.0, now_ms));
            }
        }
    }
    (accepted, requests)
}

#[test]
fn an_update_is_retried_for_the_whole_give_up_period_even_if_the_queue_is_full() {
    for kind in [FailureKind::Rejected, FailureKind::Unavailable] {
        let (mut queue, mut now_ms) = (queue_of(MAX_UPDATES), 100);
        assert!(!queue.has_space());
        while queue.fail(&plain_update(0), &failure(kind), now_ms).is_none() {
            queue.push(plain_update(u64::MAX), now_ms);
            queue.accept(&plain_update(u64::MAX));
            now_ms = queue.entries[&UpdatePosition(0, 0)].due_ms;
        }
        assert_eq!(now_ms / DAY_MS, 3);
        assert_eq!(Vec::from_iter(positions_in(&queue.save().abandoned)), [UpdatePosition(0, 0)]);
    }
}

#[test]
fn a_rate_limited_destination_gets_every_update_and_the_highest_levels_first() {
    let storm =
        (0..10_000).map(|at| update_of(at, &at.to_string(), if at < 9_900 { 2 } else { 6 }, ""));
    let (mut queue, mut taken) = (queue_with(DeliveryLimits::default(), storm), BTreeMap::new());
    let (accepted, requests) = deliver(&mut queue, 100..70_000, |_, now_ms| {
        *taken.entry(now_ms / 1_000).and_modify(|count| *count += 1).or_insert(1) <= 200
    });
    assert_eq!(accepted.len(), 10_000);
    assert!(accepted[..100].iter().all(|(at, _)| *at >= 9_900) && requests < 17_000, "{requests}");
}

#[test]
fn updates_that_are_always_rejected_do_not_starve_those_of_a_lower_level() {
    let poison = (0..10_000).map(|at| update_of(at, &at.to_string(), 6, ""));
    let mut queue = queue_with(DeliveryLimits::default(), poison);
    deliver(&mut queue, 100..100_000, |_, _| false);
    queue.push(plain_update(10_000), 100_000);
    let (accepted, _) = deliver(&mut queue, 100_000..101_000, |update, _| update.level == 0);
    assert_eq!(accepted.len(), 1);
}

#[test]
fn an_escalation_raises_the_priority_of_the_same_alarms_earlier_updates() {
    let updates = [(1, "a", 4), (2, "b", 1), (3, "c", 5), (4, "b", 6), (5, "b", 1)];
    let updates = updates.map(|(at, id, level)| update_of(at, id, level, ""));
    let (accepted, _) =
        deliver(&mut queue_with(DeliveryLimits::default(), updates), 100..200, |_, _| true);
    assert_eq!(Vec::from_iter(accepted.iter().map(|(at, _)| *at)), [2, 4, 3, 1, 5]);
}

#[test]
fn an_update_that_failed_in_an_outage_is_due_as_soon_as_another_is_accepted() {
    let updates =
        [(1, 6), (2, 1), (3, 1)].map(|(at, level)| update_of(at, &at.to_string(), level, ""));
    let mut queue = queue_with(DeliveryLimits::default(), updates.clone());
    assert_eq!(due(&mut queue, 100), [1]);
    queue.fail(&updates[0], &failure(FailureKind::Unavailable), 100);
    assert_eq!(due(&mut queue, 101), [2]);
    queue.accept(&updates[1]);
    assert_eq!(due(&mut queue, 102), [1]);
}

#[test]
fn an_alarms_next_update_waits_until_the_acceptance_of_the_previous_one_is_saved() {
    let updates = [(1, "a"), (2, "a"), (3, "b")].map(|(at, id)| update_of(at, id, 0, ""));
    let mut queue = queue_with(DeliveryLimits::default(), updates.clone());
    assert_eq!([(); 3].map(|()| due(&mut queue, 100)), [vec![1], vec![3], vec![]]);

    let mut successor = RetryQueue::restore(&queue.save(), &DeliveryLimits::default());
    assert!(updates[..2].iter().all(|update| successor.attach(update)));
    assert_eq!([due(&mut successor, 100), due(&mut successor, 100)], [vec![1], vec![]]);

    [0, 2].into_iter().for_each(|index| queue.accept(&updates[index]));
    queue.push(update_of(4, "b", 0, ""), 100);
    assert!(queue.awaits_save() && due(&mut queue, DAY_MS).is_empty());
    queue.note_saved();
    assert_eq!([due(&mut queue, 100), due(&mut queue, 100)], [[2], [4]]);
}

#[test]
fn updates_of_one_flood_become_due_together() {
    let limits =
        DeliveryLimits { group_floods: Some(Duration::from_secs(1)), ..DeliveryLimits::default() };
    let updates = [(1, "f"), (2, "g"), (3, ""), (4, "f")];
    let mut queue =
        queue_with(limits, updates.map(|(at, it)| update_of(at, &at.to_string(), 0, it)));
    let taken = [100, 999, 1_000, 1_000].map(|now_ms| due(&mut queue, now_ms));
    assert_eq!(taken, [vec![3], vec![], vec![1, 4], vec![2]]);
}

#[test]
fn a_flood_is_sent_without_waiting_for_its_interval_once_the_queue_is_half_full() {
    let limits =
        DeliveryLimits { group_floods: Some(Duration::from_secs(60)), ..DeliveryLimits::default() };
    let flood = (0..MAX_UPDATES as u64).map(|at| update_of(at, &at.to_string(), 0, "f"));
    let mut queue = queue_with(limits, flood);
    let requests = std::iter::from_fn(|| queue.take_due(Order::HighestLevel, 100));
    assert!(requests.flatten().count() >= MAX_UPDATES / 2);
}

#[test]
fn retry_times_are_restored_from_both_the_old_and_the_new_saved_format() {
    let mut queue = queue_of(3);
    let mut busy = failure(FailureKind::Rejected);
    busy.retry_after = Some(Duration::from_secs(90));
    queue.fail(&plain_update(2), &busy, 0);
    queue.accept(&plain_update(1));

    for saved in [queue.save(), Delivery { unfinished: None, ..queue.save() }] {
        let mut queue = RetryQueue::restore(&saved, &DeliveryLimits::default());
        assert_eq!([1, 2].map(|sequence| queue.attach(&plain_update(sequence))), [false, true]);
        queue.drop_missing(2);
        assert_eq!((queue.len(), queue.next_due_ms()), (1, Some(90_000)));
    }
}

#[test]
fn the_largest_saved_delivery_state_fits_in_one_message() {
    // The worst case for the encoding: the positions span more messages than a stream of the usual
    // size holds, and each has a very high index within its message.
    let positions =
        |count: usize| (0..count as u64).map(|at| UpdatePosition(1 << 40 | at << 10, 16_000));
    let (first_try_ms, due_ms) = (1 << 42, 1 << 42);
    let entry = || RetryEntry {
        failures: 9_999,
        first_failure_ms: first_try_ms,
        due_ms,
        ..RetryEntry::default()
    };
    let queue = RetryQueue {
        entries: positions(MAX_UPDATES).map(|position| (position, entry())).collect(),
        abandoned: positions(MAX_ABANDONED).collect(),
        ..RetryQueue::default()
    };
    assert!(queue.save().encoded_len() < MAX_PAYLOAD_BYTES);
}
