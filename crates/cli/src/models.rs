//! `portent models`, and the files that carry forecast models between runs and installations.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use portent_proto::console::v1::{ExportModelRequest, ImportModelRequest, ListScorecardsRequest};
use portent_proto::forecast::v1::ModelFile;
use prost::Message;

use crate::client::Server;
use crate::pipeline::RunPipeline;
use crate::report::{ListFormat, counted, printable, scorecard_json, write_json, write_scorecard};

/// The first line of a file of models. A [`ModelFile`] follows, in which each model has its own
/// format version.
const MAGIC: &[u8] = b"portent-models 1\n";

/// Exported models, by the rule's name.
type Models = BTreeMap<String, bytes::Bytes>;

#[derive(clap::Args)]
pub(crate) struct ModelsArgs {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    server: Server,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show how accurate the forecasts of each rule have been
    Scorecards {
        /// Show only the scorecards of this rule set
        #[arg(long, value_name = "SET")]
        rule_set: Option<String>,

        /// Show only the scorecard of this rule
        #[arg(long)]
        rule: Option<String>,

        /// The output format
        #[arg(long, value_enum, default_value_t = ListFormat::Table)]
        format: ListFormat,
    },
    /// Write a rule set's forecast models to a file
    Export {
        /// The name of the rule set
        set: String,
        /// The file to write the models to
        file: PathBuf,
    },
    /// Replace a rule set's forecast models with those from `export` or `run --save-models`
    Import {
        /// The name of the rule set
        set: String,
        /// The file to read the models from
        file: PathBuf,
    },
}

fn read_models(path: &Path) -> anyhow::Result<Models> {
    let content = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let file = content.strip_prefix(MAGIC).and_then(|body| ModelFile::decode(body).ok());
    Ok(file.with_context(|| format!("{} is not a file of models", path.display()))?.models)
}

fn write_models(path: &Path, models: Models) -> anyhow::Result<()> {
    ensure!(!models.is_empty(), "there are no models to write, since no rule has been forecast");
    let count = counted(models.len() as u64, "model");
    fs::write(path, [MAGIC, &ModelFile { models }.encode_to_vec()].concat())
        .with_context(|| format!("cannot write {}", path.display()))?;
    eprintln!("wrote {count} to {}", path.display());
    Ok(())
}

/// Imports the models in a file into the forecaster, matching them to rules by name.
pub(crate) fn load(path: &Path, pipeline: &mut RunPipeline) -> anyhow::Result<()> {
    let RunPipeline { program, forecaster: Some(forecaster), .. } = pipeline else { return Ok(()) };
    for (name, model) in read_models(path)? {
        let shown = printable(&name);
        match program.reporting_rules().find(|rule| program.rule_name(*rule) == name) {
            Some(rule) => {
                forecaster.import(rule, &model).with_context(|| format!("for `{shown}`"))?
            }
            None => eprintln!("note: the model of `{shown}` is not used, as no rule has that name"),
        }
    }
    Ok(())
}

/// Writes the forecaster's models to a file.
pub(crate) fn save(path: &Path, pipeline: &RunPipeline) -> anyhow::Result<()> {
    let models = pipeline.program.reporting_rules().filter_map(|rule| {
        let model = pipeline.forecaster.as_ref()?.export(rule)?;
        Some((pipeline.program.rule_name(rule).to_owned(), model.into()))
    });
    write_models(path, models.collect())
}

pub(crate) async fn models(ModelsArgs { action, server }: ModelsArgs) -> anyhow::Result<()> {
    let mut client = server.connect().await?;
    match action {
        Action::Scorecards { rule_set, rule, format } => {
            let (rule_set, rule) = (rule_set.unwrap_or_default(), rule.unwrap_or_default());
            let request = ListScorecardsRequest { rule_set, rule };
            let cards = server.answer(client.list_scorecards(request).await)?.scorecards;
            if cards.is_empty() {
                eprintln!("no scorecards");
            }
            let mut out = io::stdout().lock();
            for card in &cards {
                match format {
                    ListFormat::Table => write_scorecard(&mut out, card)?,
                    ListFormat::Jsonl => write_json(&mut out, &scorecard_json(card))?,
                }
            }
            Ok(out.flush()?)
        }
        Action::Export { set, file } => {
            let request = ListScorecardsRequest { rule_set: set.clone(), rule: String::new() };
            let mut models = Models::new();
            for card in server.answer(client.list_scorecards(request).await)?.scorecards {
                let request = ExportModelRequest { rule_set: set.clone(), rule: card.rule.clone() };
                let found = server.answer(client.export_model(request).await)?;
                models.insert(card.rule, found.knowledge);
            }
            write_models(&file, models)
        }
        Action::Import { set, file } => {
            for (rule, model) in read_models(&file)? {
                let shown = printable(&rule);
                let request = ImportModelRequest { rule_set: set.clone(), rule, knowledge: model };
                server.answer(client.import_model(request).await)?;
                eprintln!("imported the model of `{shown}`");
            }
            Ok(())
        }
    }
}
