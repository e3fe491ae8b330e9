//! `portent jobs`: starts, follows and promotes the optimizer's tuning jobs.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use portent_proto::console::v1::*;
use portent_proto::tuning::v1::{Job, JobResult, JobSpec, JobState, Verdict};
use portent_tune::Tuning;
use serde_json::json;

use super::ChangeArgs;
use crate::client::{Server, TuningClient};
use crate::report::{Columns, ListFormat, ObjectFormat, printable, timestamp_ms, write_json};
use crate::tuning::ScoringArgs;
use crate::tuning::print::write_tuning;
use crate::tuning::tune::{SearchArgs, progress_bar};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const STILL_QUEUED_NOTE: &str =
    "note: every optimizer is busy, or none runs; `portent serve optimizer` starts one";
/// How long a job may stay queued before [`STILL_QUEUED_NOTE`] is printed.
const QUEUE_NOTE_DELAY: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(crate) struct JobsArgs {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    server: Server,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Tune a rule set on a data set, and show the result
    Start(StartArgs),
    /// Show a job's progress or its result
    Show {
        /// The job's number
        number: u64,
        /// Wait for the job to end
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// List the jobs, newest first
    List {
        /// The output format
        #[arg(long, value_enum, default_value_t = ListFormat::Table)]
        format: ListFormat,
    },
    /// Cancel a queued or running job
    Cancel {
        /// The job's number
        number: u64,
    },
    /// Deploy a job's tuned rules as their set's next version; print them if the set is from a file
    Promote {
        /// The job's number
        number: u64,
        /// Promote even if the tuned rules test worse, or the set has changed since the job began
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        change: ChangeArgs,
    },
}

#[derive(clap::Args)]
struct StartArgs {
    /// The rule set whose current version to tune
    #[arg(long, value_name = "SET")]
    rule_set: String,

    /// The data set of events and labels to tune on
    #[arg(long, value_name = "NAME")]
    dataset: String,

    /// The data set to test the result on [default: the latest part of --dataset is held out]
    #[arg(long, value_name = "NAME")]
    test_dataset: Option<String>,

    /// Return as soon as the job is queued
    #[arg(long, conflicts_with_all = ["out", "report"])]
    no_wait: bool,

    #[command(flatten)]
    scoring: ScoringArgs,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    search: SearchArgs,
}

#[derive(clap::Args)]
struct OutputArgs {
    /// The output format
    #[arg(long, value_enum, default_value_t = ObjectFormat::Table)]
    format: ObjectFormat,

    /// Write the rules with the recommended values to this file
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    /// Write an HTML report to this file
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

pub(crate) async fn jobs(JobsArgs { action, server }: JobsArgs) -> anyhow::Result<()> {
    let mut client = server.connect_for_tuning().await?;
    match action {
        Action::Start(args) => {
            let request = StartJobRequest { spec: Some(args.spec()?) };
            let number =
                server.answer(client.start_job(request).await)?.job.unwrap_or_default().number;
            if args.no_wait {
                return Ok(writeln!(io::stdout(), "{number}")?);
            }
            eprintln!("job {number} is queued");
            args.output.show(wait(&server, &mut client, number).await?)
        }
        Action::Show { number, wait: true, output } => {
            output.show(wait(&server, &mut client, number).await?)
        }
        Action::Show { number, output, .. } => {
            output.show(server.answer(client.get_job(GetJobRequest { number }).await)?)
        }
        Action::List { format } => Ok(print_jobs(
            &server.answer(client.list_jobs(ListJobsRequest {}).await)?.jobs,
            format,
        )?),
        Action::Cancel { number } => {
            server.answer(client.cancel_job(CancelJobRequest { number }).await).map(drop)
        }
        Action::Promote { number, force, change } => {
            let job = server.answer(client.get_job(GetJobRequest { number }).await)?.job;
            let set = job.and_then(|job| job.spec).unwrap_or_default().rule_set;
            let request = PromoteJobRequest { number, force, options: change.options() };
            let promoted = server.answer(client.promote_job(request).await)?;
            if promoted.receipt.is_some() {
                return change.report(&set, promoted.receipt);
            }
            let file = printable(&promoted.file_name);
            eprintln!("The set follows a file, so nothing has changed. Commit this as {file}:");
            Ok(super::print_source(&promoted.file_text)?)
        }
    }
}

impl StartArgs {
    /// The job's specification, as the console takes it.
    fn spec(&self) -> anyhow::Result<JobSpec> {
        let (options, scoring) = (self.search.options(), self.scoring.scoring());
        let keyword = |value: serde_json::Value| value.as_str().unwrap_or_default().to_owned();
        let tolerance_ms = scoring.tolerance.millis().try_into();
        Ok(JobSpec {
            rule_set: self.rule_set.clone(),
            dataset: self.dataset.clone(),
            test_dataset: self.test_dataset.clone().unwrap_or_default(),
            rule: scoring.rule.unwrap_or_default(),
            kind: scoring.kind.unwrap_or_default(),
            tolerance_ms: tolerance_ms.context("the tolerance is over 49 days")?,
            objective: options.objective.to_string(),
            unit: keyword(json!(options.unit)),
            method: keyword(json!(options.method)),
            evaluations: options.evaluations as u32,
            seed: options.seed,
        })
    }
}

/// Polls a job until it has ended, and shows its progress meanwhile.
async fn wait(
    server: &Server,
    client: &mut TuningClient,
    number: u64,
) -> anyhow::Result<GetJobResponse> {
    let (bar, mut note_pending_since) = (progress_bar(), Some(Instant::now()));
    loop {
        let found = server.answer(client.get_job(GetJobRequest { number }).await)?;
        let job = found.job.clone().unwrap_or_default();
        match job.state() {
            JobState::Queued => {
                if note_pending_since.take_if(|since| since.elapsed() > QUEUE_NOTE_DELAY).is_some()
                {
                    eprintln!("{STILL_QUEUED_NOTE}");
                }
            }
            JobState::Running => {
                bar.set_length(job.evaluations_total.into());
                bar.set_position(job.evaluations_done.into());
            }
            _ => {
                bar.finish_and_clear();
                return Ok(found);
            }
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

impl OutputArgs {
    /// Prints a job's result, and writes the files asked for. For an unfinished job, prints its row
    /// of the job list instead. Fails if the job failed or was cancelled.
    fn show(&self, GetJobResponse { job, result }: GetJobResponse) -> anyhow::Result<()> {
        let job = job.unwrap_or_default();
        let JobResult { json, tuned_rules, report, .. } = match (result, job.state()) {
            (Some(result), _) => result,
            (_, JobState::Failed) => bail!("job {} failed: {}", job.number, printable(&job.error)),
            (_, JobState::Cancelled) => bail!("job {} was cancelled", job.number),
            _ if self.format == ObjectFormat::Json => {
                return Ok(print_jobs(&[job], ListFormat::Jsonl)?);
            }
            _ => return Ok(print_jobs(&[job], ListFormat::Table)?),
        };
        for (path, content) in [(&self.out, tuned_rules), (&self.report, report)] {
            let Some(path) = path else { continue };
            std::fs::write(path, content)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        let tuning: Tuning =
            serde_json::from_str(&json).context("the result is another release's")?;
        match self.format {
            ObjectFormat::Table => write_tuning(&mut io::stdout().lock(), &tuning)?,
            ObjectFormat::Json => writeln!(io::stdout(), "{json}")?,
        }
        crate::tuning::report_warnings(&tuning.warnings, 0)
    }
}

fn print_jobs(jobs: &[Job], format: ListFormat) -> io::Result<()> {
    let last_word = |name: &str| name.rsplit('_').next().unwrap_or_default().to_lowercase();
    let verdict = |job: &Job| {
        (job.verdict() != Verdict::Unspecified).then(|| last_word(job.verdict().as_str_name()))
    };
    let mut jobs = jobs.iter().map(|job| {
        (job, job.spec.clone().unwrap_or_default(), last_word(job.state().as_str_name()))
    });
    let mut out = io::stdout().lock();
    if let ListFormat::Jsonl = format {
        return jobs.try_for_each(|(job, spec, state)| {
            let line = json!({
                "number": job.number,
                "time": job.time_ms,
                "state": state,
                "set": spec.rule_set,
                "version": job.rule_set_version,
                "dataset": spec.dataset,
                "evaluations_done": job.evaluations_done,
                "evaluations_total": job.evaluations_total,
                "best_score": job.best_score,
                "lost_workers": job.lost_workers,
                "verdict": verdict(job),
                "error": job.error,
                "author": job.author,
            });
            write_json(&mut out, &line)
        });
    }
    let rows = jobs.map(|(job, spec, state)| {
        let outcome = verdict(job).unwrap_or(job.error.clone());
        let progress = format!("{}/{}", job.evaluations_done, job.evaluations_total);
        let JobSpec { rule_set, dataset, .. } = spec;
        let time = timestamp_ms(job.time_ms);
        [job.number.to_string(), time, rule_set, dataset, state, progress, outcome]
    });
    Columns::new(["job", "time", "set", "data set", "state", "progress", "outcome"])
        .write(&mut out, rows)
}
