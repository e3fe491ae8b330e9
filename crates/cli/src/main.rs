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
    /// Print `create schema` statements for the events of a file
    Schema(Box<schema::SchemaArgs>),
    /// Check a rule file, and show its errors and warnings
    Check(rules::CheckArgs),
    /// Say where each rule runs in the services, and what it remembers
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
    /// Capture and label an installation's events, to tune on
    Datasets(manage::datasets::DatasetsArgs),
    /// Start, follow and promote the optimizer's tuning jobs
    Jobs(Box<manage::jobs::JobsArgs>),
    /// List, acknowledge, shelve and clear an installation's alarms
    Alarms(Box<alarms::AlarmsArgs>),
    /// Say what held and what did not, for a rule, an entity and a past moment
    Why(Box<why::WhyArgs>),
    /// Show, export and import what an installation has learned of its rules
    Models(models::ModelsArgs),
    /// Print an installation's matches and forecasts as they come
    Tail(tail::TailArgs),
    /// Send a file of events to ingest
    Send(Box<send::SendArgs>),
    /// Preview what a mapping makes of a device's message
    #[command(subcommand)]
    Mapping(mapping::MappingCommand),
    /// List and resend an installation's rejected input
    DeadLetters(Box<dead_letters::DeadLettersArgs>),
    /// Say which component is behind, and why
    Status(operate::status::StatusArgs),
    /// Check what `serve` needs of NATS with the same flags, and send a test notification
    Doctor(Box<operate::doctor::DoctorArgs>),
    /// Make a token, and add its digest to an access file
    Token(operate::token::TokenArgs),
    /// Print the NATS permissions that some components need
    Permissions(operate::permissions::PermissionsArgs),
    /// Copy an installation to a file, while it runs
    Backup(Box<operate::maintenance::BackupArgs>),
    /// Make an installation of a backup
    Restore(Box<operate::maintenance::RestoreArgs>),
    /// Change the number of partitions of an installation that is stopped
    Repartition(Box<operate::maintenance::RepartitionArgs>),
}

fn main() -> ExitCode {
    // Disable huge pages first, since even parsing the arguments would allocate several. `serve`
    // keeps them disabled until it has grown, and the other commands enable them right after
    // parsing.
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
