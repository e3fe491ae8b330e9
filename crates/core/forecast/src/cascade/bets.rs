//! Forecasts that a rule will fire because predictions have taken the steps it lacks.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use portent_engine::Row;
use portent_event::{Period, Timestamp, Value};
use serde::{Deserialize, Serialize};

use super::Kind;
use crate::learn::mix;
use crate::model::{Estimate, News, Notice};

/// How many of the latest predictions are remembered. An older one is as if it had failed.
const MAX_TICKETS: usize = 1_000_000;

/// Takes the digest of a rule's name, and what is said of it.
type Sink<'s> = &'s mut dyn FnMut(u64, Notice<'_>);

/// The digests of a rule's name and of a key, and then the forecast's id.
type BetId = (u64, u64, u64);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Bets {
    tickets: BTreeMap<u64, Ticket>,
    /// Oldest first.
    issued: VecDeque<u64>,
    open: BTreeMap<BetId, Bet>,
    /// Those that are to fail unless their rule fires in this instant.
    spent: BTreeSet<BetId>,
}

/// A prediction that has not failed.
#[derive(Serialize, Deserialize)]
struct Ticket {
    probability: f64,
    earliest: i64,
    latest: i64,
    is_withdrawn: bool,
    is_confirmed: bool,
    bets: Vec<BetId>,
}

#[derive(Serialize, Deserialize)]
struct Bet {
    /// How many of its predictions have yet to come true.
    waiting: usize,
    predicted: bool,
    is_withdrawn: bool,
}

fn notice((_, _, id): BetId, time: Timestamp, predicted: bool, news: News) -> Notice {
    Notice { attempt: id.into(), time, predicted, news }
}

impl Bets {
    /// `extras` is what a predicted event has beyond the real one's fields, and is empty otherwise.
    pub(super) fn offer(&mut self, ticket: u64, extras: &[Value]) {
        let &[Value::Double(probability), Value::Int(earliest), Value::Int(latest)] = extras else {
            return;
        };
        let (is_withdrawn, is_confirmed, bets) = Default::default();
        self.tickets.insert(
            ticket,
            Ticket { probability, earliest, latest, is_withdrawn, is_confirmed, bets },
        );
        self.issued.push_back(ticket);
        if self.issued.len() > MAX_TICKETS {
            let oldest = self.issued.pop_front().and_then(|oldest| self.tickets.remove(&oldest));
            self.spent.extend(oldest.into_iter().flat_map(|ticket| ticket.bets));
        }
    }

    /// Takes a shadow's row: `width` values, and then a ticket or null for each step that may have one.
    pub(super) fn place(&mut self, rule: u64, row: Row, width: usize, threshold: f64, sink: Sink) {
        let (values, marks) = row.values.split_at(width);
        let mut numbers =
            Vec::from_iter(marks.iter().filter_map(|mark| Some(mark.as_int()? as u64)));
        numbers.retain(|number| self.tickets.get(number).is_none_or(|ticket| !ticket.is_confirmed));
        let standing =
            |number| self.tickets.get(number).filter(|ticket: &&Ticket| !ticket.is_withdrawn);
        let tickets: Option<Vec<_>> = numbers.iter().map(standing).collect();
        let Some(tickets) = tickets.filter(|tickets| !tickets.is_empty()) else { return };

        // The rule fires with the last of them.
        let last = |time: fn(&Ticket) -> i64| {
            tickets
                .iter()
                .map(|ticket| Timestamp::from_millis(time(ticket)))
                .fold(row.time, Timestamp::max)
        };
        let (earliest, latest) = (last(|ticket| ticket.earliest), last(|ticket| ticket.latest));
        let probability = tickets.iter().map(|ticket| ticket.probability).product();
        let estimate = Estimate {
            probability,
            earliest,
            expected: earliest + Period::from_millis((latest - earliest).millis() / 2),
            latest,
            reasons: vec![crate::Reason {
                name: "predicted steps".to_owned(),
                effect: probability,
            }],
            values: values.to_vec(),
            ..Estimate::default()
        };
        let id = (rule, row.subject(), numbers.iter().fold(row.subject(), |id, own| mix(id, *own)));
        let predicted = probability >= threshold;
        sink(rule, notice(id, row.time, predicted, News::Forecast(&estimate)));
        self.open.insert(id, Bet { waiting: numbers.len(), predicted, is_withdrawn: false });
        for number in numbers {
            self.tickets.entry(number).and_modify(|ticket| ticket.bets.push(id));
        }
    }

    /// Hears what has become of a prediction.
    pub(super) fn settle(&mut self, number: u64, kind: Kind, time: Timestamp, sink: Sink) {
        let Some(ticket) = self.tickets.get_mut(&number) else { return };
        ticket.is_withdrawn |= kind == Kind::Withdrawn;
        ticket.is_confirmed |= kind == Kind::Confirmed;
        for id in &ticket.bets {
            let Some(bet) = self.open.get_mut(id) else { continue };
            bet.waiting = bet.waiting.saturating_sub(usize::from(kind == Kind::Confirmed));
            if kind == Kind::Failed || bet.waiting == 0 {
                self.spent.insert(*id);
            } else if kind == Kind::Withdrawn
                && bet.predicted
                && !std::mem::replace(&mut bet.is_withdrawn, true)
            {
                sink(
                    id.0,
                    notice(*id, time, true, News::Withdrawal("a predicted step was withdrawn")),
                );
            }
        }
        if kind == Kind::Failed {
            self.tickets.remove(&number);
        }
    }

    /// Hears that a rule has really fired for a key.
    pub(super) fn win(&mut self, rule: u64, subject: u64, time: Timestamp, sink: Sink) {
        for (id, bet) in
            self.open.extract_if((rule, subject, 0)..=(rule, subject, u64::MAX), |_, _| true)
        {
            sink(rule, notice(id, time, bet.predicted, News::Outcome { fired: true }));
        }
    }

    pub(super) fn close_spent(&mut self, time: Timestamp, sink: Sink) {
        for id in std::mem::take(&mut self.spent) {
            if let Some(bet) = self.open.remove(&id) {
                sink(id.0, notice(id, time, bet.predicted, News::Outcome { fired: false }));
            }
        }
    }

    pub(super) fn withdraw_all(&mut self, reason: &str, time: Timestamp, sink: Sink) {
        for (id, bet) in std::mem::take(self).open {
            sink(id.0, notice(id, time, bet.predicted, News::Withdrawal(reason)));
        }
    }
}
