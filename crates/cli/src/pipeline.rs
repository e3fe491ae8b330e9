//! The engine and the forecaster side by side, with a tally of what they have given.

use std::collections::BTreeMap;
use std::io;

use portent_engine::{Engine, Fault, Output, Usage};
use portent_epl::Program;
use portent_event::Batch;
use portent_forecast::{Forecaster, Report};
use portent_proto::forecast::v1::Scorecard;

use crate::report::{Body, Line, printable, timestamp};

pub(crate) struct Pipeline<'p> {
    pub(crate) program: &'p Program,
    pub(crate) engine: Engine,
    pub(crate) forecaster: Option<Forecaster>,
    pub(crate) events: u64,
    /// By rule.
    pub(crate) matches: Vec<u64>,
    /// The rules that have reached a limit, in this engine or the forecaster's.
    pub(crate) limited: BTreeMap<usize, Usage>,
    pub(crate) faults: u64,
}

impl<'p> Pipeline<'p> {
    pub(crate) fn new(program: &'p Program, forecasts: Option<&portent_forecast::Options>) -> Self {
        let mut options = portent_engine::Options::default();
        options.progress = forecasts.is_some();
        Self {
            program,
            engine: Engine::new(program, &options),
            forecaster: forecasts.map(|options| Forecaster::new(program, options)),
            events: 0,
            matches: vec![0; program.reporting_rules().last().map_or(0, |last| last + 1)],
            limited: BTreeMap::new(),
            faults: 0,
        }
    }

    /// Those of the rules that are forecast.
    pub(crate) fn scorecards(&self) -> impl Iterator<Item = Scorecard> {
        self.program.reporting_rules().filter_map(|rule| {
            let (forecaster, name) = (self.forecaster.as_ref()?, self.program.rule_name(rule));
            Some(Scorecard::of(name, forecaster.scorecard(rule)?, forecaster.graph(rule)))
        })
    }

    /// Prints nothing more once a line has failed to print.
    pub(crate) fn process(
        &mut self,
        batch: &Batch,
        mut print: impl FnMut(Line) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut printed = Ok(());
        self.events += batch.iter().filter(|record| record.event.is_some()).count() as u64;
        let mut take = |report: Report| {
            let line = match report {
                Report::Result(Output::Match(row)) => {
                    self.matches[row.rule] += 1;
                    Line::of_row(self.program, row, Body::Match)
                }
                Report::Result(Output::Retraction(row)) => {
                    Line::of_row(self.program, row, Body::Retraction)
                }
                Report::Result(Output::Eviction { rule, evicted }) => {
                    return self.limited.entry(rule).or_default().evicted += evicted;
                }
                Report::Result(Output::Fault(fault)) => {
                    if let Fault::Suspended { rule, suspension } = fault {
                        self.limited.entry(rule).or_default().suspension = Some(suspension);
                    }
                    self.faults += 1;
                    return eprintln!("error: {}", describe(fault, self.program));
                }
                Report::Attempt { rule, attempt, time, news } => {
                    Line::of_news(self.program, rule, time, attempt.into(), news)
                }
                _ => return,
            };
            if printed.is_ok() {
                printed = print(line);
            }
        };
        match &mut self.forecaster {
            Some(forecaster) => forecaster.process(&mut self.engine, batch, &mut take),
            None => self.engine.handle_batch(batch, &mut |output| take(Report::Result(output))),
        }
        printed
    }
}

fn describe(fault: Fault, program: &Program) -> String {
    match fault {
        Fault::EndlessFeedback { time, ty } => format!(
            "at {}, rules kept deriving `{}` events from one another, and the rest were dropped; \
             give the loop a filter that ends it",
            timestamp(time),
            program.schemas()[ty].name
        ),
        Fault::Suspended { rule, suspension } => format!(
            "at {}, `{}` was suspended: {suspension}",
            timestamp(suspension.time),
            printable(program.rule_name(rule))
        ),
        other => format!("{other:?}"),
    }
}
