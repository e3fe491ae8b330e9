//! Builds tuning tasks from text, for the tests.

mod backtest;
mod labels;
mod paper;
mod sweep;
mod tuning;

use std::io::Cursor;
use std::ops::ControlFlow;

use portent_event::Batch;
use portent_formats::{EventReader, ReadOptions};

use crate::{Backtest, Error, History, Labels, RuleSet, Scoring, TuneOptions, Tuning};

/// The inputs of a backtest or a tuning run: rules, events and labels.
struct Task {
    rules: RuleSet,
    events: Batch,
    labels: Labels,
}

impl Task {
    fn new(rules: &str, events: &str, labels: &str) -> Self {
        let rules = RuleSet::new(rules, &Default::default()).unwrap();
        let options = ReadOptions::default();
        let mut reader =
            EventReader::new(Cursor::new(events.to_owned()), rules.schemas(), &options);
        let (mut events, mut batch, mut bad_lines) = (Batch::default(), Batch::default(), vec![]);
        while reader.read(&mut batch, &mut bad_lines).unwrap() {
            assert_eq!(bad_lines, []);
            for record in batch.iter() {
                let event = record.event.unwrap();
                events.push_event(record.time, event.ty, event.values.iter().cloned());
            }
        }
        let labels = Labels::read(Cursor::new(labels.to_owned()), &rules, &options).unwrap();
        Self { rules, events, labels }
    }

    fn history(&self) -> History<'_> {
        History { events: &self.events, labels: &self.labels }
    }

    fn backtest(&self) -> Result<Backtest, Error> {
        crate::backtest(&self.rules, self.history(), &Scoring::default())
    }

    fn tune(&self, adjust: impl FnOnce(&mut TuneOptions)) -> Result<Tuning, Error> {
        let mut options = TuneOptions { evaluations: 60, ..TuneOptions::default() };
        adjust(&mut options);
        crate::tune(&self.rules, self.history(), None, &options, &mut |_| ControlFlow::Continue(()))
    }
}

/// CSV with one event a second from time 0, whose `x` has these values.
fn csv_of(values: impl IntoIterator<Item = i32>) -> String {
    let rows = (0..).zip(values).map(|(second, x)| format!("{},{x}\n", second * 1000));
    format!("time,x\n{}", String::from_iter(rows))
}

/// The recommended value of the variable with this name.
fn number(tuning: &Tuning, name: &str) -> f64 {
    tuning.parameters[name].to_string().parse().unwrap()
}

/// Asserts that the result is an error whose message contains `words`.
#[track_caller]
fn assert_says<T: std::fmt::Debug>(result: Result<T, Error>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}
