//! The stage that turns one partition's matches, transitions (changes in whether an alarm's
//! condition holds) and operators' actions into updates of alarms. A [`Board`] holds the alarms
//! that come from one sending stage.

#[cfg(test)]
mod tests;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use bytes::Bytes;
use opentelemetry::metrics::Counter;
use portent_alarm::{Board, BoardFormat1, Change, Identity, Reason, Update, over_share};
use portent_event::{Period, Timestamp};
use portent_proto::alarm::v1::{Action, Alarm, TransitionLog};
use portent_proto::r#match::v1::match_entry::Kind;
use portent_proto::r#match::v1::{EndReason, MatchEntry, MatchLog, Restatement};
use portent_proto::state::v1::StoreState;
use portent_proto::{AlarmDetail, shard_of_detail};
use portent_runtime::health::HealthCondition;
use portent_runtime::streams::{
    LOCAL_MATCHER, MATCHES, PREDICTOR, SHARED_MATCHER, SINK, TRANSITIONS, partition_of,
};
use portent_runtime::{Outbox, Stage, StageError, StageInput, StageSpec, telemetry};
use prost::Message;

use crate::inventory;

/// The most alarms on one [`Board`]. A partition has a board for each stage that sends it matches.
const CAPACITY: usize = 50_000;

static EVICTIONS: LazyLock<Counter<u64>> = LazyLock::new(|| {
    telemetry::counter("portent.alarm.evictions", "Alarms closed because too many were open")
});

/// The state of one partition's alarms. The stage reads [`MatchLog`]s, and sends their updates to
/// the register in [`TransitionLog`]s.
#[derive(Default)]
struct LifecycleStage {
    installation: String,
    partition: u32,
    /// A board for each stage that sends matches, by the stage's name. They are separate because
    /// each such stage has its own clock.
    boards: BTreeMap<String, Board<AlarmDetail>>,
    /// The updates that a repartition has caused, which are sent with the next message.
    unsent: Vec<Alarm>,
    /// When the last inventory of open alarms was sent.
    inventory_ms: i64,
}

pub(crate) const STAGE: StageSpec = StageSpec {
    name: SINK,
    input: |partition| MATCHES.partition(partition),
    open: |at, saved| Ok(Box::new(LifecycleStage::open(&at.installation, at.partition, saved)?)),
    repartition,
};

/// Moves each alarm to the partition that will get its next match. Closes the alarms of rules
/// across entities for which that partition is unknown.
fn repartition(saved: Vec<Bytes>, partitions: u32) -> anyhow::Result<Vec<Vec<u8>>> {
    let (mut by_source, mut unsent) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for saved in saved {
        let mut stage = LifecycleStage::open("", 0, saved)?;
        unsent.append(&mut stage.unsent);
        for (source, board) in stage.boards {
            by_source.entry(source).or_default().push(board);
        }
    }
    let target_of = |entity: &str, detail: Option<&AlarmDetail>| {
        let shard = detail.map_or_else(|| entity.to_owned(), |it| shard_of_detail(it));
        partition_of(&shard, partitions) as usize
    };
    let mut targets = Vec::from_iter((0..partitions).map(|_| LifecycleStage::default()));
    for (source, mut boards) in by_source {
        let listener = &mut |update: Update<_>| unsent.push(Alarm::of(&update));
        for board in boards.iter_mut().filter(|_| source == SHARED_MATCHER) {
            board.close_untraced(|detail| shard_of_detail(detail).is_empty(), listener);
        }
        let boards = Board::repartition(boards, targets.len(), target_of, listener);
        for (target, board) in targets.iter_mut().zip(boards) {
            target.boards.insert(source.clone(), board);
        }
    }
    for alarm in unsent {
        targets[partition_of(&alarm.shard, partitions) as usize].unsent.push(alarm);
    }
    Ok(targets.iter().map(LifecycleStage::save).collect())
}

/// The health condition to raise and its text, given how many open alarms of each entity have just
/// been evicted.
fn describe_evictions(evicted: BTreeMap<String, usize>) -> (HealthCondition, String) {
    if let Some((entity, _)) = over_share(evicted).filter(|(entity, _)| !entity.is_empty()) {
        let text = format!(
            "has closed open alarms of `{entity:.200}`, which is over its share of the {CAPACITY} \
             that a partition holds: see whether it sends ever-new sensor names"
        );
        return (HealthCondition::EntityOverShare, text);
    }
    let text = format!(
        "has closed the open alarms that were longest unheard of, as a partition holds at \
         most {CAPACITY}: have the rules raise fewer, or repartition"
    );
    (HealthCondition::OutOfRoom, text)
}

impl LifecycleStage {
    /// Restores the stage from its [saved](Stage::save) state, which is empty at the first start.
    fn open(installation: &str, partition: u32, saved: Bytes) -> anyhow::Result<Self> {
        let saved = StoreState::decode(saved)?;
        let mut boards = BTreeMap::new();
        for (source, board) in saved.boards {
            boards.insert(source, postcard::from_bytes::<BoardFormat1<_>>(&board)?.into());
        }
        for (source, board) in saved.boards_by_source {
            boards.insert(source, postcard::from_bytes(&board)?);
        }
        let StoreState { unsent, inventory_ms, .. } = saved;
        Ok(Self { installation: installation.to_owned(), partition, boards, unsent, inventory_ms })
    }

    /// Advances the sending stage's board to the entry's clock, and applies the entry to it.
    fn apply(&mut self, entry: MatchEntry, listener: &mut dyn FnMut(Update<AlarmDetail>)) {
        let MatchEntry { mut source, clock_ms, kind } = entry;
        // The predictor has no clock, so its alarms go on the local matcher's board. The matcher
        // sends the ticks and the lists of deployed rules for both.
        if source == PREDICTOR {
            source = LOCAL_MATCHER.to_owned();
        }
        let board = self.boards.entry(source).or_insert_with(|| Board::with_capacity(CAPACITY));
        if let Some(Kind::Tick(tick)) = &kind {
            board.note_outage(Period::from_millis(tick.paused_ms));
        }
        if let Some(clock_ms) = clock_ms {
            board.advance(Timestamp::from_millis(clock_ms), listener);
        }
        let read_transition = |it| wire::read_transition(it, &self.installation);
        match kind {
            Some(Kind::Match(matched)) => {
                if let Some(matched) = wire::read_match(matched, &self.installation) {
                    board.handle_match(matched, listener);
                }
            }
            Some(Kind::Transition(transition)) => {
                if let Some((origin, transition)) = read_transition(transition) {
                    board.handle_transition(origin, transition, listener);
                }
            }
            Some(Kind::Restatement(Restatement { lasting, since_ms })) => {
                let open_episodes = lasting.into_iter().filter_map(read_transition).collect();
                board.restate(open_episodes, Timestamp::from_millis(since_ms), listener);
            }
            Some(Kind::Doubt(doubt)) => {
                board.mark_in_doubt(&doubt.rule_set, &doubt.rule, doubt.entity.as_deref())
            }
            Some(Kind::Roster(list)) => board.keep_rules(&list.rule_set, &list.rules, listener),
            _ => {}
        }
    }

    /// Applies an operator's action. An alarm that has closed meanwhile gives no update.
    fn act(&mut self, action: Action) -> Result<Vec<Alarm>, StageError> {
        let incomplete = || StageError::Malformed("an action is incomplete".to_owned());
        let (identity, id, operation) = wire::read_action(&action).ok_or_else(incomplete)?;
        let time = Timestamp::from_millis(action.time_ms);
        let mut alarms = Vec::new();
        for board in self.boards.values_mut() {
            board.handle_action((&identity, id), operation, time, &mut |update| {
                alarms.push(Alarm { partition: self.partition, ..Alarm::of(&update) });
            });
        }
        if let Some(update) = alarms.first_mut().and_then(|alarm| alarm.update.as_mut()) {
            (update.action_id, update.operator) = (action.id, action.operator);
            update.note = action.note;
        }
        Ok(alarms)
    }
}

impl Stage for LifecycleStage {
    fn handle(&mut self, input: &StageInput, outbox: &mut Outbox) -> Result<usize, StageError> {
        let partition = self.partition;
        let mut matches = 0;
        let mut evicted = BTreeMap::new();
        let subject = TRANSITIONS.subject(0, format_args!("{SINK}-{partition}"));
        let mut capped_rules = BTreeSet::new();
        let mut send = |alarm| {
            let log = TransitionLog { alarms: vec![alarm], ..TransitionLog::default() };
            outbox.send(subject.clone(), &log);
        };
        let entries = MatchLog::decode(input.payload.clone())?.entries;
        self.unsent.drain(..).for_each(|alarm| send(Alarm { partition, ..alarm }));
        for entry in entries {
            matches += usize::from(matches!(entry.kind, Some(Kind::Match(_))));
            if let Some(Kind::Action(action)) = entry.kind {
                self.act(action)?.into_iter().for_each(&mut send);
                continue;
            }
            let is_matchers_eviction = match &entry.kind {
                Some(Kind::Transition(transition)) => transition.end_reason() == EndReason::Evicted,
                _ => false,
            };
            self.apply(entry, &mut |update| {
                if update.change == Change::Closed(Reason::Evicted) {
                    EVICTIONS.add(1, &[]);
                    let Identity { rule_set, entity, subject } = update.identity;
                    if !update.is_quiet && is_matchers_eviction {
                        capped_rules.insert((rule_set.clone(), subject.rule.clone()));
                    } else if !update.is_quiet {
                        *evicted.entry(entity.clone()).or_default() += 1;
                    }
                }
                send(Alarm { partition, ..Alarm::of(&update) });
            });
        }
        if input.stored_ms - self.inventory_ms >= inventory::INTERVAL_MS {
            self.inventory_ms = input.stored_ms;
            let ids = self.boards.values().flat_map(Board::open_ids);
            let inventories = vec![inventory::from_ids(partition, ids)];
            outbox.send(subject, &TransitionLog { inventories, ..TransitionLog::default() });
        }
        if !evicted.is_empty() {
            let (condition, text) = describe_evictions(evicted);
            outbox.raise(condition, format!("the alarms of partition {partition}"), text);
        }
        for (rule_set, rule) in capped_rules {
            let text = format!(
                "has closed open alarms of `{rule}` of `{rule_set}`, as the matcher has evicted the \
                 state that they rested on: see `portent rules status`, and raise the rule's `@limit` \
                 or the limit of `blobs`"
            );
            let subject = format!("the alarms of {rule_set}/{rule}");
            outbox.raise(HealthCondition::OutOfRoom, subject, text);
        }
        Ok(matches)
    }

    fn save(&self) -> Vec<u8> {
        let save = |(source, board): (&String, _)| {
            (source.clone(), postcard::to_stdvec(board).expect("a board is plain data").into())
        };
        let boards_by_source = self.boards.iter().map(save).collect();
        let (unsent, inventory_ms) = (self.unsent.clone(), self.inventory_ms);
        StoreState { boards_by_source, unsent, inventory_ms, ..Default::default() }.encode_to_vec()
    }
}
