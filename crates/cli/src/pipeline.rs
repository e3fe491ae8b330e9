//! The engine and the forecaster side by side, with a tally of what they have given.

use std::io;

use portent_engine::{Engine, Fault, Output};
use portent_epl::Program;
use portent_event::Batch;
use portent_forecast::{Forecaster, Report};

use crate::report::{Body, Line, timestamp};

pub(crate) struct Pipeline<'p> {
    pub(crate) program: &'p Program,
    pub(crate) engine: Engine,
    pub(crate) forecaster: Option<Forecaster>,
    pub(crate) events: u64,
    /// By rule.
    pub(crate) matches: Vec<u64>,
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
            faults: 0,
        }
    }

    /// Prints nothing more once a line has failed to print.
    pub(crate) fn process(
        &mut self,
        batch: &Batch,
        mut print: impl FnMut(Line) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut printed = Ok(());
        self.events += batch.iter().filter(|record| record.event.is_some()).count() as u64;
        self.engine.handle_batch(batch, &mut |output| {
            let line = match output {
                Output::Match(row) => {
                    self.matches[row.rule] += 1;
                    Line::of_row(self.program, row, Body::Match)
                }
                Output::Retraction(row) => Line::of_row(self.program, row, Body::Retraction),
                Output::Fault(fault) => {
                    self.faults += 1;
                    return eprintln!("error: {}", describe(fault, self.program));
                }
                _ => {
                    match self.forecaster.as_mut().and_then(|forecaster| forecaster.handle(output))
                    {
                        Some(Report::Forecast(forecast)) => {
                            Line::of_forecast(self.program, forecast)
                        }
                        Some(Report::Outcome(outcome)) => Line::of_outcome(self.program, outcome),
                        _ => return,
                    }
                }
            };
            if printed.is_ok() {
                printed = print(line);
            }
        });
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
        other => format!("{other:?}"),
    }
}
