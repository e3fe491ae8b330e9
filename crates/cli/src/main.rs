//! The `portent` command.

mod alarms;
mod client;
mod credentials;
mod dead_letters;
mod demo;
mod exit;
mod explain;
mod flags;
#[cfg(target_os = "linux")]
mod huge_pages;
mod input;
mod listing;
mod manage;
mod mapping;
mod models;
mod nats;
mod operate;
mod pipeline;
mod report;
mod rules;
mod run;
mod runtime;
mod schema;
mod send;
mod serve;
mod simulate;
mod tail;
mod tuning;
mod why;

use std::io;
use std::process::ExitCode;

use clap::Parser;

use crate::exit::Exit;
use crate::runtime::block_on;

/// The global allocator. The services allocate and free many short-lived buffers among long-lived
/// state, which glibc's allocator does more slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Watches sensor streams with rules, and says when a rule is about to fire
#[derive(Parser)]
#[command(name = "portent", version)]
enum Command {
    /// Watch a simulated fleet of trucks raise alarms and forecasts
    Demo(demo::DemoArgs),
    /// Infer `create schema` statements from a file of events
    Schema(Box<schema::SchemaArgs>),
    /// Check a rule file, and show its errors and warnings
    Check(rules::CheckArgs),
    /// Show where each rule runs in the services, and what state it keeps
    Explain(explain::ExplainArgs),
    /// Run rules over a file of events, and print matches and forecasts
    Run(Box<run::RunArgs>),
    /// Score rules against labelled events
    Backtest(Box<tuning::backtest::BacktestArgs>),
    /// Find better values for the rules' @tune variables, from labelled events
    Tune(Box<tuning::tune::TuneArgs>),
    /// Print a simulated fleet's events as JSON lines, or send them to ingest
    Simulate(Box<simulate::SimulateArgs>),
    /// Run one or more of the services
    Serve(Box<serve::ServeArgs>),
    /// Apply, list, roll back and remove an installation's rule sets
    Rules(manage::rules::RulesArgs),
    /// Apply, import and roll back an installation's catalog of sensors
    Catalog(manage::catalog::CatalogArgs),
    /// Capture, upload and label data sets of events for tuning jobs
    Datasets(manage::datasets::DatasetsArgs),
    /// Start, follow and promote the optimizer's tuning jobs
    Jobs(Box<manage::jobs::JobsArgs>),
    /// List, acknowledge, shelve and clear an installation's alarms
    Alarms(Box<alarms::AlarmsArgs>),
    /// Explain why a rule had or had not matched for an entity at a past moment
    Why(Box<why::WhyArgs>),
    /// Show scorecards of an installation's forecast models, and export or import the models
    Models(models::ModelsArgs),
    /// Print an installation's matches and forecasts as they come
    Tail(tail::TailArgs),
    /// Send a file of events to ingest
    Send(Box<send::SendArgs>),
    /// Preview the readings that a mapping produces from a device's message
    #[command(subcommand)]
    Mapping(mapping::MappingCommand),
    /// List and resend an installation's rejected input
    DeadLetters(Box<dead_letters::DeadLettersArgs>),
    /// Show each component's load and lag, and the installation's problems
    Status(operate::status::StatusArgs),
    /// Check that NATS meets the needs of `serve` with the same flags, and send a test notification
    Doctor(Box<operate::doctor::DoctorArgs>),
    /// Create an access token, and add its digest to an access file
    Token(operate::token::TokenArgs),
    /// Print the NATS permissions that the given components need
    Permissions(operate::permissions::PermissionsArgs),
    /// Back up a running installation to a file
    Backup(Box<operate::maintenance::BackupArgs>),
    /// Restore an installation from a backup file
    Restore(Box<operate::maintenance::RestoreArgs>),
    /// Change the number of partitions of a stopped installation
    Repartition(Box<operate::maintenance::RepartitionArgs>),
}

fn main() -> ExitCode {
    // Disable transparent huge pages first, since parsing the arguments would allocate several of
    // them. `serve` keeps them disabled until its memory has grown. For other commands, the
    // `filter` below drops the guard, which enables them again.
    #[cfg(target_os = "linux")]
    let huge_pages = huge_pages::disable();
    let command = Command::parse();
    #[cfg(target_os = "linux")]
    if let Some(huge_pages) = huge_pages.filter(|_| matches!(command, Command::Serve(_))) {
        huge_pages.enable_once_grown();
    }
    let result = match command {
        Command::Demo(args) => block_on(demo::demo(&args)),
        Command::Schema(args) => schema::schema(&args),
        Command::Check(args) => rules::check(&args),
        Command::Explain(args) => explain::explain(&args),
        Command::Run(args) => run::run(&args),
        Command::Backtest(args) => tuning::backtest::backtest(&args),
        Command::Tune(args) => tuning::tune::tune(&args),
        Command::Simulate(args) => simulate::simulate(*args),
        Command::Serve(args) => serve::serve(*args),
        Command::Rules(args) => block_on(manage::rules::rules(args)),
        Command::Catalog(args) => block_on(manage::catalog::catalog(args)),
        Command::Datasets(args) => block_on(manage::datasets::datasets(args)),
        Command::Jobs(args) => block_on(manage::jobs::jobs(*args)),
        Command::Alarms(args) => block_on(alarms::alarms(&args)),
        Command::Why(args) => why::why(&args),
        Command::Models(args) => block_on(models::models(args)),
        Command::Tail(args) => block_on(tail::tail(&args)),
        Command::Send(args) => send::send(*args),
        Command::Mapping(command) => mapping::mapping(&command),
        Command::DeadLetters(args) => block_on(dead_letters::dead_letters(*args)),
        Command::Status(args) => block_on(operate::status::status(&args)),
        Command::Doctor(args) => block_on(operate::doctor::doctor(&args)),
        Command::Token(args) => operate::token::token(&args),
        Command::Permissions(args) => operate::permissions::permissions(&args),
        Command::Backup(args) => block_on(operate::maintenance::backup(&args)),
        Command::Restore(args) => block_on(operate::maintenance::restore(&args)),
        Command::Repartition(args) => block_on(operate::maintenance::repartition(&args)),
    };
    match result.map_err(anyhow::Error::downcast::<Exit>) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Ok(exit)) => ExitCode::from(exit as u8),
        // Whoever reads our output has closed the pipe, as `head` does.
        Err(Err(error)) if error.downcast_ref().is_some_and(is_broken_pipe) => ExitCode::SUCCESS,
        Err(Err(error)) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn is_broken_pipe(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}
