//! `portent rules`: apply, list, roll back and remove rule sets.

use std::io;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use portent_proto::console::v1::*;
use portent_proto::control::v1::Variable;
use portent_proto::{SHADOW_SUFFIX, is_shadow};
use tonic::Code;

use super::{ChangeArgs, HistoryArgs, print_source, version_cells, version_json};
use crate::client::{ConsoleClient, Server};
use crate::exit::Exit;
use crate::flags::parse_setting;
use crate::report::{Columns, ListFormat, counted, printable};

#[derive(clap::Args)]
pub(crate) struct RulesArgs {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    server: Server,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Deploy a rule file as its set's next version, and wait until every partition runs it
    Apply(ApplyArgs),
    /// List the rule sets
    List {
        /// The output format
        #[arg(long, value_enum, default_value_t = ListFormat::Table)]
        format: ListFormat,
    },
    /// List the rules that have reached a limit, and so have evicted state or are suspended
    Status {
        /// The output format
        #[arg(long, value_enum, default_value_t = ListFormat::Table)]
        format: ListFormat,
    },
    /// Restart the suspended rules of a rule set, with empty state
    Resume {
        /// The name of the rule set
        set: String,
        #[command(flatten)]
        change: ChangeArgs,
    },
    /// Print the text of a rule set
    Show {
        /// The name of the rule set
        set: String,
        /// The version to print [default: the current one]
        version: Option<NonZeroU64>,
    },
    /// List a rule set's versions, newest first
    History {
        /// The name of the rule set
        set: String,
        #[command(flatten)]
        history: HistoryArgs,
    },
    /// Deploy the text and variables of an earlier version as a rule set's next version
    Rollback {
        /// The name of the rule set
        set: String,
        /// The version to return to [default: the one before the current one]
        version: Option<NonZeroU64>,
        #[command(flatten)]
        change: ChangeArgs,
    },
    /// Stop running a rule set; its versions are kept
    Remove {
        /// The name of the rule set
        set: String,
        #[command(flatten)]
        change: ChangeArgs,
    },
}

#[derive(clap::Args)]
struct ApplyArgs {
    /// The rule file
    file: PathBuf,

    /// The rule set to create or replace [default: the file's name without its extension]
    #[arg(long, value_name = "SET")]
    name: Option<String>,

    /// Override the value of a variable in the rules; may be repeated
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = parse_setting)]
    settings: Vec<(String, String)>,

    /// Run the file beside the current version as SET:shadow, a draft that raises no alarms
    #[arg(long)]
    shadow: bool,

    /// Deploy nothing, and show which rules would keep their state
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    change: ChangeArgs,
}

pub(crate) async fn rules(RulesArgs { action, server }: RulesArgs) -> anyhow::Result<()> {
    let mut client = server.connect().await?;
    let or_default = |version: Option<NonZeroU64>| version.map_or(0, NonZeroU64::get);
    match action {
        Action::Apply(args) => apply(&server, &mut client, &args).await,
        Action::List { format } => {
            let listed = server.answer(client.list_rule_sets(ListRuleSetsRequest {}).await)?;
            Ok(print_rule_sets(&listed.rule_sets, format)?)
        }
        Action::Status { format } => {
            let listed = client.list_limited_rules(ListLimitedRulesRequest {}).await;
            Ok(super::limits::print(&server.answer(listed)?.rules, format)?)
        }
        Action::Resume { set, change } => {
            let request = ResumeRuleSetRequest { name: set.clone(), options: change.options() };
            change.report(&set, server.answer(client.resume_rule_set(request).await)?.receipt)
        }
        Action::Show { set, version } => {
            let request = GetRuleSetRequest { name: set, version: or_default(version) };
            let set =
                server.answer(client.get_rule_set(request).await)?.rule_set.unwrap_or_default();
            let flags =
                set.variables.iter().map(|set| format!(" --set {}={}", set.name, set.value));
            let heading =
                format!("{}: version {}{}", set.name, set.version, flags.collect::<String>());
            eprintln!("{}", printable(&heading));
            Ok(print_source(&set.source)?)
        }
        Action::History { set, history } => {
            let printed = history.print(async |page| {
                let request = ListRuleSetVersionsRequest { name: set.clone(), page: Some(page) };
                let found = server.answer(client.list_rule_set_versions(request).await)?;
                Ok((found.versions, found.next_page_token))
            });
            printed.await
        }
        Action::Rollback { set, version, change } => {
            let version = or_default(version);
            let request =
                RollBackRuleSetRequest { name: set.clone(), version, options: change.options() };
            change.report(&set, server.answer(client.roll_back_rule_set(request).await)?.receipt)
        }
        Action::Remove { set, change } => {
            let request = RemoveRuleSetRequest { name: set.clone(), options: change.options() };
            change.report(&set, server.answer(client.remove_rule_set(request).await)?.receipt)
        }
    }
}

async fn apply(
    server: &Server,
    client: &mut ConsoleClient,
    args: &ApplyArgs,
) -> anyhow::Result<()> {
    let path = args.file.display().to_string();
    let source = crate::rules::read(&args.file).with_context(|| format!("cannot read {path}"))?;
    let mut name = args.name.clone().unwrap_or_else(|| file_stem_of(&args.file));
    if args.shadow && !is_shadow(&name) {
        name += SHADOW_SUFFIX;
    }
    let variables = args.settings.iter().cloned().map(|(name, value)| Variable { name, value });
    let draft =
        Some(Draft { source, variables: variables.collect(), path: path.clone(), styled: true });

    if args.dry_run {
        let request = ValidateRuleSetRequest { draft, name, ..Default::default() };
        let checked = server.answer(client.validate_rule_set(request).await)?;
        print_diagnostics(&path, &checked.validation.unwrap_or_default())?;
        let rows = checked.effects.into_iter().map(|found| {
            let effect = found.effect().as_str_name().trim_start_matches("EFFECT_").to_lowercase();
            [found.rule, effect.replace('_', " "), found.reason]
        });
        return Ok(Columns::new(["rule", "state", "because"]).write(&mut io::stdout(), rows)?);
    }
    let options = args.change.options();
    let request = ApplyRuleSetRequest { name, draft, options, base_version: None };
    let result = client.apply_rule_set(request.clone()).await;
    if result.as_ref().is_err_and(|status| status.code() == Code::InvalidArgument) {
        // The server refused the rules, but a gRPC status carries only one error's message. Ask the
        // server to validate them, to get every diagnostic.
        let check = ValidateRuleSetRequest { draft: request.draft, ..Default::default() };
        let checked = client.validate_rule_set(check).await;
        print_diagnostics(&path, &server.answer(checked)?.validation.unwrap_or_default())?;
    }
    let applied = server.answer(result)?;
    print_diagnostics(&path, &applied.validation.unwrap_or_default())?;
    args.change.report(&request.name, applied.receipt)
}

fn file_stem_of(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// Prints diagnostics as `portent check` does. Fails if any is an error.
fn print_diagnostics(path: &str, validation: &Validation) -> anyhow::Result<()> {
    let Validation { diagnostics, errors, warnings, .. } = validation;
    for diagnostic in diagnostics {
        anstream::eprintln!("{}\n", diagnostic.rendered);
    }
    let total = *errors as usize + *warnings as usize;
    if let hidden @ 1.. = total.saturating_sub(diagnostics.len()) {
        eprintln!("{path}: {hidden} more not shown");
    }
    let settings = diagnostics.iter().filter(|diagnostic| diagnostic.code == "setting").count();
    match *errors as usize {
        0 => Ok(()),
        errors if errors == settings => bail!(Exit::Usage),
        errors => {
            eprintln!("{path}: {}", counted(errors as u64, "error"));
            bail!(Exit::Fault)
        }
    }
}

fn print_rule_sets(sets: &[RuleSetSummary], format: ListFormat) -> io::Result<()> {
    if sets.is_empty() {
        eprintln!("no rule sets");
    }
    let versions = sets.iter().filter_map(|set| Some((&*set.name, set.version.as_ref()?)));
    let row = |(name, version): (&str, &Version)| {
        let [number, time, size, author, note] = version_cells(version);
        [name.to_owned(), number, time, size, author, note]
    };
    let mut table = Columns::new(["set", "version", "time", "size", "by", "note"]);
    table.print(format, versions, row, |(name, version)| version_json(Some(name), version))
}
