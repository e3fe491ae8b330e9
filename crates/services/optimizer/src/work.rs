//! A job's messages to a tuning, and back.

use std::num::NonZeroUsize;
use std::ops::ControlFlow;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use portent_event::Period;
use portent_proto::DatasetEvents;
use portent_proto::control::v1::{self as control, Variable};
use portent_proto::tuning::v1::{self as wire, Dataset, Improvement, JobResult, JobSpec};
use portent_tune::{History, Progress, RuleSet, TuneOptions, Verdict};
use prost::Message;

const MAX_IMPROVEMENTS: usize = 200;

/// How far a job has come, and by what steps.
#[derive(Clone, Default)]
pub(crate) struct Headway {
    pub(crate) progress: Option<Progress>,
    pub(crate) improvements: Vec<Improvement>,
}

impl Headway {
    /// Evaluations beyond the `budget` are those of the hold-out's search, on other data.
    fn note(&mut self, progress: Progress, budget: usize) {
        self.progress = Some(progress);
        let best = self.improvements.last().map(|last| last.score);
        if let Some(score) = progress.best_score.filter(|score| Some(*score) > best)
            && progress.done <= budget
        {
            self.improvements.truncate(MAX_IMPROVEMENTS - 1);
            self.improvements.push(Improvement { evaluations: progress.done as u32, score });
        }
    }
}

/// `recordings` are the training data and perhaps the test data, each with its table of events.
pub(crate) fn tune(
    spec: &JobSpec,
    set: control::RuleSet,
    recordings: Vec<(Dataset, Bytes)>,
    on_headway: &mut dyn FnMut(&Headway) -> ControlFlow<()>,
) -> anyhow::Result<(wire::Verdict, JobResult)> {
    let mut settings = portent_epl::Options::default();
    settings.key_field = given(&set.key_field);
    settings.variables = set.variables.into_iter().map(|set| (set.name, set.value)).collect();
    let (rules, options) = (RuleSet::new(set.source, &settings)?, options(spec)?);
    let read = |(dataset, table): (Dataset, Bytes)| {
        let (events, warnings) = DatasetEvents::decode(table)?.into_events(rules.program())?;
        let mut labels = dataset.truth(&options.scoring);
        labels.warnings = warnings;
        anyhow::Ok((events, labels))
    };
    let recordings: Vec<_> = recordings.into_iter().map(read).collect::<Result<_, _>>()?;
    let mut histories = recordings.iter().map(|(events, labels)| History { events, labels });
    let train = histories.next().context("the job has no data set")?;
    let mut headway = Headway::default();
    let on_progress = &mut |progress| {
        headway.note(progress, options.evaluations);
        on_headway(&headway)
    };
    let tuning = portent_tune::tune(&rules, train, histories.next(), &options, on_progress)?;

    let verdict = match tuning.verdict {
        Verdict::Better { .. } => wire::Verdict::Better,
        Verdict::Same { .. } => wire::Verdict::Same,
        Verdict::Worse { .. } => wire::Verdict::Worse,
        _ => wire::Verdict::Untested,
    };
    let variable =
        |(name, value): (&String, &_)| Variable { name: name.clone(), value: format!("{value}") };
    let result = JobResult {
        parameters: tuning.parameters.iter().map(variable).collect(),
        tuned_rules: tuning.tuned_rules.clone(),
        json: serde_json::to_string(&tuning)?,
        report: tuning.report,
    };
    Ok((verdict, result))
}

fn given(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

fn options(spec: &JobSpec) -> anyhow::Result<TuneOptions> {
    let mut options = TuneOptions::default();
    (options.scoring.rule, options.scoring.kind) = (given(&spec.rule), given(&spec.kind));
    options.scoring.tolerance = Period::from_millis(spec.tolerance_ms.into());
    if let Some(objective) = given(&spec.objective) {
        options.objective = objective.parse().map_err(|error| anyhow!("the objective: {error}"))?;
    }
    options.unit = keyword(&spec.unit).context("the unit")?;
    options.method = keyword(&spec.method).context("the method")?.unwrap_or_default();
    if spec.evaluations > 0 {
        options.evaluations = spec.evaluations as usize;
    }
    options.seed = spec.seed;
    options.threads = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    Ok(options)
}

fn keyword<T: serde::de::DeserializeOwned>(text: &str) -> serde_json::Result<Option<T>> {
    serde_json::from_value(given(text).into())
}
