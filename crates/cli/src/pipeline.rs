//! The pipeline of `portent run`: the engine, the forecaster, the alarms, and result counts.

use std::collections::BTreeMap;
use std::io;

use portent_alarm::Update;
use portent_engine::{AlarmRun, Engine, Fault, Output, Row, RuleUsage};
use portent_event::{Batch, Timestamp};
use portent_forecast::{Forecaster, ForecasterOutput};
use portent_plan::Program;
use portent_predictor::scorecard_message;
use portent_proto::AlarmDetail;
use portent_proto::alarm::v1::Alarm;
use portent_proto::forecast::v1::Scorecard;
use portent_proto::r#match::v1::Match;

use crate::report::{LineBody, ResultLine, printable, timestamp};

/// Runs batches of events through the rules, and prints and counts the results.
pub(crate) struct RunPipeline<'p> {
    pub(crate) program: &'p Program,
    pub(crate) engine: Engine,
    pub(crate) forecaster: Option<Forecaster>,
    /// Derives alarms from the matches. `None` without `--alarms`.
    alarms: Option<AlarmRun<AlarmDetail>>,
    pub(crate) events: u64,
    /// The number of matches, by the rule's index.
    pub(crate) matches: Vec<u64>,
    /// The usage of each rule that has reached a limit, by the rule's index. It includes the rules
    /// that read predictions, which the forecaster runs.
    pub(crate) limited_rules: BTreeMap<usize, RuleUsage>,
    /// How many faults the engine has reported, such as a suspended rule.
    pub(crate) faults: u64,
}

/// The callback that prints one line of results.
type Print<'a> = &'a mut dyn FnMut(ResultLine);

/// An input to the code that derives alarms. These are passed on as lines are printed, so that
/// alarm lines appear in time order among the other lines.
enum AlarmInput<'a> {
    /// A line with this time is about to be printed, so alarm timers up to then must fire first.
    AdvanceTo(Timestamp),
    /// The engine has given this output.
    Output(Output<'a>),
}

impl<'p> RunPipeline<'p> {
    pub(crate) fn new(
        program: &'p Program,
        forecasts: Option<&portent_forecast::Options>,
        alarms: Option<AlarmRun<AlarmDetail>>,
    ) -> Self {
        let mut options = portent_engine::Options::default();
        (options.progress, options.verdicts) = (forecasts.is_some(), alarms.is_some());
        Self {
            program,
            engine: Engine::new(program, &options),
            forecaster: forecasts.map(|options| Forecaster::new(program, options)),
            alarms,
            events: 0,
            matches: vec![0; program.reporting_rules().last().map_or(0, |last| last + 1)],
            limited_rules: BTreeMap::new(),
            faults: 0,
        }
    }

    /// The scorecards of the rules that are forecast.
    pub(crate) fn scorecards(&self) -> impl Iterator<Item = Scorecard> {
        self.program.reporting_rules().filter_map(|rule| {
            let forecaster = self.forecaster.as_ref()?;
            let name = self.program.rule_name(rule);
            Some(scorecard_message(name, forecaster.scorecard(rule)?, forecaster.graph(rule)))
        })
    }

    /// Runs a batch, and prints its results. After a failure to print, the batch still runs, and
    /// the error is returned at its end.
    pub(crate) fn process(
        &mut self,
        batch: &Batch,
        mut print: impl FnMut(ResultLine) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut printed = Ok(());
        let print = &mut |line: ResultLine| {
            if printed.is_ok() {
                printed = print(line);
            }
        };
        self.events += batch.iter().filter(|record| record.event.is_some()).count() as u64;
        match self.alarms.take() {
            None => self.run(batch, print, |_, _| {}),
            Some(mut alarms) => {
                self.run_with_alarms(batch, &mut alarms, print);
                self.alarms = Some(alarms);
            }
        }
        printed
    }

    /// Runs a batch one record at a time, since `alarms` must know which record caused each output.
    fn run_with_alarms(&mut self, batch: &Batch, alarms: &mut AlarmRun<AlarmDetail>, print: Print) {
        let program = self.program;
        let mut single = Batch::default();
        let detail = |row: Row| {
            let names = program.columns(row.rule).iter().map(|column| &column.name);
            let fields = portent_proto::fields(names, row.values);
            Match { fields, ..Match::default() }.alarm_detail()
        };
        for record in batch.iter() {
            single.clear();
            match record.event {
                Some(event) => single.push_event(record.time, event.ty, event.values.to_vec()),
                None => single.push_tick(record.time),
            }
            alarms.begin_record(record, &mut self.engine);
            self.run(&single, print, |input, print| match input {
                AlarmInput::AdvanceTo(time) => {
                    alarms.advance(time, &mut |it| print_alarm(it, print))
                }
                AlarmInput::Output(output) => {
                    alarms.handle_output(output, detail, &mut |it| print_alarm(it, print))
                }
            });
            alarms.end_record(&mut |update| print_alarm(update, print));
        }
    }

    /// Runs a batch through the engine and any forecaster, and counts and prints the results. Calls
    /// `notify` with each [`AlarmInput`].
    #[inline]
    fn run(&mut self, batch: &Batch, print: Print, mut notify: impl FnMut(AlarmInput, Print)) {
        let mut handle = |report: ForecasterOutput| {
            let line = match report {
                ForecasterOutput::Result(Output::Match(row)) => {
                    self.matches[row.rule] += 1;
                    ResultLine::of_row(self.program, row, LineBody::Match)
                }
                ForecasterOutput::Result(Output::Retraction(row)) => {
                    ResultLine::of_row(self.program, row, LineBody::Retraction)
                }
                ForecasterOutput::Result(Output::Eviction { rule, evicted }) => {
                    return self.limited_rules.entry(rule).or_default().evicted += evicted;
                }
                ForecasterOutput::Result(Output::Fault(fault)) => {
                    if let Fault::Suspended { rule, suspension } = fault {
                        self.limited_rules.entry(rule).or_default().suspension = Some(suspension);
                    }
                    self.faults += 1;
                    notify(AlarmInput::Output(Output::Fault(fault)), print);
                    return eprintln!("error: {}", describe_fault(fault, self.program));
                }
                ForecasterOutput::Attempt { rule, attempt, time, update } => {
                    ResultLine::of_attempt(self.program, rule, time, attempt.into(), update)
                }
                ForecasterOutput::Result(output @ (Output::Verdict(_) | Output::Loss(_))) => {
                    return notify(AlarmInput::Output(output), print);
                }
                _ => return,
            };
            notify(AlarmInput::AdvanceTo(line.time), print);
            print(line);
            if let ForecasterOutput::Result(output) = report {
                notify(AlarmInput::Output(output), print);
            }
        };
        match &mut self.forecaster {
            Some(forecaster) => forecaster.process(&mut self.engine, batch, &mut handle),
            None => self
                .engine
                .handle_batch(batch, &mut |output| handle(ForecasterOutput::Result(output))),
        }
    }
}

fn print_alarm(update: Update<AlarmDetail>, print: Print) {
    if !update.is_quiet {
        print(ResultLine::of_alarm(&Alarm::of(&update)));
    }
}

fn describe_fault(fault: Fault, program: &Program) -> String {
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
