//! Measures the tuner's quality and speed: `cargo bench -p portent-tune -- [TASK_FOLDER]...`
//!
//! A task has `rules.epl`, and `train.csv` and `test.csv` with their labels. Paths are from the
//! repository's root, and the default is `examples/paper-fuel`.

use std::error::Error;
use std::fs::{self, File};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Instant;

use portent_event::{Batch, Period, Timestamp};
use portent_formats::{EventReader, ReadOptions};
use portent_tune::{History, Labels, Method, RuleSet, TuneOptions, Tuning, tune};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// How many random seeds each task is tuned with.
const SEEDS: u64 = 10;

/// The events and labels of either a task's training data or its test data.
struct Split {
    events: Batch,
    labels: Labels,
}

fn main() -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../..");
    let names = std::env::args().skip(1).filter(|argument| !argument.starts_with('-'));
    let mut folders: Vec<PathBuf> = names.map(|name| root.join(name)).collect();
    if folders.is_empty() {
        folders.push(root.join("examples/paper-fuel"));
    }
    println!(
        "Training F1 after 100 evaluations, over {SEEDS} seeds; seconds for 1,000 on one thread.\n"
    );
    println!(
        "| task | median F1 | worst F1 | plain search | test F1 | seconds | at 10 times the data |"
    );
    println!("| --- | --- | --- | --- | --- | --- | --- |");
    folders.iter().try_for_each(|folder| measure(folder))
}

/// Tunes the task in `folder`, and prints its row of the table.
fn measure(folder: &Path) -> Result<()> {
    let rules = RuleSet::new(fs::read_to_string(folder.join("rules.epl"))?, &Default::default())?;
    let train = Split::read(folder, "train", &rules)?;
    let test = Split::read(folder, "test", &rules)?;
    let run = |train: &Split, method, evaluations, seed| {
        let mut options = TuneOptions::default();
        (options.method, options.evaluations, options.seed) = (method, evaluations, seed);
        let go_on = &mut |_| ControlFlow::Continue(());
        tune(&rules, train.history(), Some(test.history()), &options, go_on)
    };
    let runs = |method| -> Result<Vec<Tuning>> {
        (0..SEEDS).map(|seed| Ok(run(&train, method, 100, seed)?)).collect()
    };
    let seconds = |train: &Split| -> Result<f64> {
        let started = Instant::now();
        run(train, Method::Sweep, 1000, 0)?;
        Ok(started.elapsed().as_secs_f64())
    };
    let (swept, plain) = (runs(Method::Sweep)?, runs(Method::Harmony)?);
    println!(
        "| `{}` | {:.4} | {:.4} | {:.4} | {:.3} | {:.2} | {:.2} |",
        folder.file_name().unwrap_or_default().display(),
        median(swept.iter().map(|tuning| tuning.best_score)),
        swept.iter().map(|tuning| tuning.best_score).fold(1.0, f64::min),
        median(plain.iter().map(|tuning| tuning.best_score)),
        median(swept.iter().filter_map(|tuning| Some(tuning.test.as_ref()?.sample.f1))),
        seconds(&train)?,
        seconds(&train.repeated(10))?,
    );
    Ok(())
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

impl Split {
    /// Reads `name.csv` and `name_labels.csv` from `folder`.
    fn read(folder: &Path, name: &str, rules: &RuleSet) -> Result<Self> {
        let options = ReadOptions::default();
        let open = |ending: &str| File::open(folder.join(format!("{name}{ending}")));
        let mut reader = EventReader::new(open(".csv")?, rules.schemas(), &options);
        let (mut events, mut batch, mut bad_lines) = (Batch::default(), Batch::default(), vec![]);
        while reader.read(&mut batch, &mut bad_lines)? {
            if let Some(bad) = bad_lines.first() {
                return Err(format!("{name}.csv:{}: {}", bad.line, bad.problem.cause).into());
            }
            append(&mut events, &batch, Period::default());
        }
        Ok(Self { events, labels: Labels::read(open("_labels.csv")?, rules, &options)? })
    }

    fn history(&self) -> History<'_> {
        History { events: &self.events, labels: &self.labels }
    }

    /// A longer history, made of `copies` copies of this one, one after another in time.
    fn repeated(&self, copies: i64) -> Self {
        let times = || self.events.iter().map(|record| record.time);
        let extent = times().max().unwrap_or_default() - times().min().unwrap_or_default();
        let mut longer = Self { events: Batch::default(), labels: self.labels.clone() };
        longer.labels.items.clear();
        for copy in 0..copies {
            let shift = Period::from_millis(copy * (extent.millis() + 1000));
            append(&mut longer.events, &self.events, shift);
            for mut label in self.labels.items.iter().cloned() {
                (label.start, label.end) = (label.start + shift, label.end + shift);
                longer.labels.items.push(label);
            }
        }
        longer
    }
}

/// Appends the events of `more`, with their times moved by `shift`.
fn append(events: &mut Batch, more: &Batch, shift: Period) {
    for record in more.iter() {
        let time: Timestamp = record.time + shift;
        if let Some(event) = record.event {
            events.push_event(time, event.ty, event.values.iter().cloned());
        }
    }
}
