//! Runs the tuner on a job's input, and converts the result to messages.

use std::num::NonZeroUsize;
use std::ops::ControlFlow;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use portent_convert::{bind_dataset, ground_truth};
use portent_event::Period;
use portent_proto::DatasetEvents;
use portent_proto::control::v1::{self as control, Variable};
use portent_proto::tuning::v1::{self as wire, Dataset, Improvement, JobResult, JobSpec};
use portent_tune::{History, Progress, RuleSet, TuneOptions, TuningVerdict};
use prost::Message;

/// The most improvements of the best score that a job records.
const MAX_IMPROVEMENTS: usize = 200;

/// How far a job has come, and each improvement of its best score.
#[derive(Clone, Default)]
pub(crate) struct JobProgress {
    pub(crate) progress: Option<Progress>,
    pub(crate) improvements: Vec<Improvement>,
}

impl JobProgress {
    /// Records the tuner's progress. `budget` is the number of evaluations in the main search.
    /// Later evaluations belong to a second search on only part of the data, so their scores do not
    /// count as improvements.
    fn update(&mut self, progress: Progress, budget: usize) {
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

/// Tunes a rule of `set`. Returns how the tuned rule compares with the current one, and the full
/// result. `recordings` has the training data set and then any test data set, each with its encoded
/// events.
pub(crate) fn tune(
    spec: &JobSpec,
    set: control::RuleSet,
    recordings: Vec<(Dataset, Bytes)>,
    report_progress: &mut dyn FnMut(&JobProgress) -> ControlFlow<()>,
) -> anyhow::Result<(wire::Verdict, JobResult)> {
    let mut settings = portent_epl::Options::default();
    settings.key_field = non_empty(&set.key_field);
    settings.variables = set.variables.into_iter().map(|set| (set.name, set.value)).collect();
    let rules = RuleSet::new(set.source, &settings)?;
    let options = options(spec)?;
    let read = |(dataset, table): (Dataset, Bytes)| {
        let (events, warnings) = bind_dataset(DatasetEvents::decode(table)?, rules.program())?;
        let mut labels = ground_truth(&dataset, &options.scoring);
        labels.warnings = warnings;
        anyhow::Ok((events, labels))
    };
    let recordings: Vec<_> = recordings.into_iter().map(read).collect::<Result<_, _>>()?;
    let mut histories = recordings.iter().map(|(events, labels)| History { events, labels });
    let train = histories.next().context("the job has no data set")?;
    let mut job_progress = JobProgress::default();
    let on_progress = &mut |progress| {
        job_progress.update(progress, options.evaluations);
        report_progress(&job_progress)
    };
    let tuning = portent_tune::tune(&rules, train, histories.next(), &options, on_progress)?;

    let verdict = match tuning.verdict {
        TuningVerdict::Better { .. } => wire::Verdict::Better,
        TuningVerdict::Same { .. } => wire::Verdict::Same,
        TuningVerdict::Worse { .. } => wire::Verdict::Worse,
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

fn non_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

/// Converts a job's specification to the tuner's options.
fn options(spec: &JobSpec) -> anyhow::Result<TuneOptions> {
    let mut options = TuneOptions::default();
    (options.scoring.rule, options.scoring.kind) = (non_empty(&spec.rule), non_empty(&spec.kind));
    options.scoring.tolerance = Period::from_millis(spec.tolerance_ms.into());
    if let Some(objective) = non_empty(&spec.objective) {
        options.objective = objective.parse().map_err(|error| anyhow!("the objective: {error}"))?;
    }
    options.unit = parse_keyword(&spec.unit).context("the unit")?;
    options.method = parse_keyword(&spec.method).context("the method")?.unwrap_or_default();
    if spec.evaluations > 0 {
        options.evaluations = spec.evaluations as usize;
    }
    options.seed = spec.seed;
    options.threads = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    Ok(options)
}

/// Parses an enum from its serialized name. `None` if `text` is empty.
fn parse_keyword<T: serde::de::DeserializeOwned>(text: &str) -> serde_json::Result<Option<T>> {
    serde_json::from_value(non_empty(text).into())
}
