//! Loads a rule file and prints its diagnostics, which is all that `portent check` does.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use portent_epl::{MAX_SOURCE_BYTES, Options, Severity};
use portent_plan::Program;

use crate::exit::Exit;
use crate::report::counted;

const MAX_DIAGNOSTICS_SHOWN: usize = 50;

#[derive(clap::Args)]
pub(crate) struct CheckArgs {
    /// The rule file
    rules: PathBuf,
}

pub(crate) fn check(args: &CheckArgs) -> anyhow::Result<()> {
    let program = load(&args.rules, &Options::default())?;
    let rules = counted(program.reporting_rules().count() as u64, "rule");
    eprintln!("{}: {rules}, no errors", args.rules.display());
    Ok(())
}

/// Reads and compiles a rule file, and prints its diagnostics.
pub(crate) fn load(path: &Path, options: &Options) -> anyhow::Result<Program> {
    let name = path.display().to_string();
    let source = read(path).with_context(|| format!("cannot read {name}"))?;
    compile(&name, &source, options)
}

/// Compiles rules, and prints their diagnostics under the file name `name`.
pub(crate) fn compile(name: &str, source: &str, options: &Options) -> anyhow::Result<Program> {
    let compilation = portent_epl::compile(source, options);
    let mut diagnostics = compilation.diagnostics;
    let total = diagnostics.len();
    if total > MAX_DIAGNOSTICS_SHOWN {
        diagnostics.sort_by_key(|diagnostic| diagnostic.severity() != Severity::Error);
    }
    for diagnostic in diagnostics.iter().take(MAX_DIAGNOSTICS_SHOWN) {
        anstream::eprintln!("{}\n", diagnostic.render_styled(name, source));
    }
    if total > MAX_DIAGNOSTICS_SHOWN {
        eprintln!("{name}: {} more not shown", total - MAX_DIAGNOSTICS_SHOWN);
    }
    let errors: Vec<_> = diagnostics.iter().filter(|d| d.severity() == Severity::Error).collect();
    match compilation.program {
        Some(program) => Ok(program),
        None if errors.iter().all(|error| error.code() == "setting") => bail!(Exit::Usage),
        None => {
            eprintln!("{name}: {}", counted(errors.len() as u64, "error"));
            bail!(Exit::Fault)
        }
    }
}

/// Reads a rule file. If it is too large, reads only enough for the compiler to refuse it.
pub(crate) fn read(path: &Path) -> std::io::Result<String> {
    portent_formats::read_text(path, MAX_SOURCE_BYTES)
}
