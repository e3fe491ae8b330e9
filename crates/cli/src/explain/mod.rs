//! `portent explain`: where each rule runs in the services, what it remembers, and its plans.

mod plans;
mod state;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::PathBuf;

use portent_epl::Options;
use portent_plan::{Placement, PredictionRole, Program, Rule, Site};

use self::state::describe_state;
use crate::report::printable;
use crate::rules;

#[derive(clap::Args)]
pub(crate) struct ExplainArgs {
    /// The rule file
    rules: PathBuf,

    /// The --key-field that the services run with [default: the field most rules are keyed on]
    #[arg(long, env = "PORTENT_KEY_FIELD", value_name = "NAME")]
    key_field: Option<String>,

    /// Also print each rule's logical plan, and the physical plan that the services use for it
    #[arg(long)]
    plan: bool,
}

pub(crate) fn explain(args: &ExplainArgs) -> anyhow::Result<()> {
    let mut options = Options::default();
    options.key_field.clone_from(&args.key_field);
    let mut program = rules::load(&args.rules, &options)?;
    if options.key_field.is_none()
        && let Some(field) = commonest_key(&program)
    {
        eprintln!("This takes the services to run with --key-field {}.\n", printable(&field));
        options.key_field = Some(field);
        // Compile again with that key field, without printing the diagnostics a second time.
        let keyed = portent_epl::compile(&rules::read(&args.rules)?, &options);
        program = keyed.program.unwrap_or(program);
    }

    let mut placements = BTreeMap::new();
    for group in program.groups(options.key_field.as_deref()) {
        let site = match &group.site {
            Site::Entity => "local, in each entity's own partition".to_owned(),
            Site::Keyed(_) => format!("one more hop, partitioned {}", group.name),
            Site::Single => "one more hop, to a single partition".to_owned(),
        };
        placements.extend(group.rules.into_iter().map(|(rule, why)| (rule, [site.clone(), why])));
    }
    let mut out = io::stdout().lock();
    for (number, [mut site, mut why]) in placements {
        let mut rule = &program.rules()[number];
        match (rule.role, program.cascade()) {
            (PredictionRole::Forwarder, _) => continue,
            (PredictionRole::Reader, Some(cascade)) => {
                rule = &cascade.readers[number];
                (site, why) = ("in the predictor".to_owned(), "it reads predictions".to_owned());
            }
            _ => {}
        }
        writeln!(out, "{}", printable(&rule.name))?;
        for (heading, text) in [
            ("placement", site),
            ("because", why),
            ("reads", describe_inputs(&program, rule)),
            ("state", describe_state(&program, rule)),
            ("gives", describe_outputs(&program, rule)),
        ] {
            writeln!(out, "  {heading:<10} {}", printable(&text))?;
        }
        if args.plan {
            plans::write(&program, number, &mut out)?;
        }
    }
    Ok(())
}

/// The names of the stores with these ids. A store is named after the rule that holds it.
fn store_names<'p>(program: &'p Program, ids: &BTreeSet<usize>) -> impl Iterator<Item = &'p str> {
    let is_wanted = |rule: &&Rule| rule.stores.own.as_ref().is_some_and(|it| ids.contains(&it.id));
    program.rules().iter().filter(is_wanted).map(|rule| &*rule.name)
}

/// Lists the event types and stores that a rule reads.
fn describe_inputs(program: &Program, rule: &Rule) -> String {
    let types = rule.inputs.iter().map(|input| &*program.schemas()[input.ty].name);
    let stores = store_names(program, &rule.stores.reads).filter(|_| rule.stores.own.is_none());
    join_or_nothing(BTreeSet::from_iter(types).into_iter().chain(stores))
}

/// Lists what a rule produces: kinds of result, derived events and changes to stores.
fn describe_outputs(program: &Program, rule: &Rule) -> String {
    let is_store = rule.stores.own.is_some();
    let kinds = [
        (rule.is_reported, "matches"),
        (rule.raises_alarms(), "alarms"),
        (rule.forecast().is_some() && rule.role != PredictionRole::Reader, "forecasts"),
        (is_store, "what it holds, to other rules"),
    ];
    let kinds = kinds.into_iter().filter(|(is_given, _)| *is_given).map(|(_, it)| it.to_owned());
    let events = rule.derived_types().map(|ty| format!("{} events", program.schemas()[ty].name));
    let changed = store_names(program, &rule.stores.writes).filter(|_| !is_store);
    join_or_nothing(kinds.chain(events).chain(changed.map(|name| format!("changes to {name}"))))
}

/// The field that most rules are keyed on. `None` if no rule has a key.
fn commonest_key(program: &Program) -> Option<String> {
    let keys = program.rules().iter().flat_map(|rule| match &rule.placement {
        Placement::PerKey(keys) => keys.as_slice(),
        _ => &[],
    });
    let mut counts = BTreeMap::new();
    // Rank each field by its count. A tie goes to the field that the earliest rule is keyed on.
    for (position, key) in keys.enumerate() {
        counts.entry(key).or_insert((0, std::cmp::Reverse(position))).0 += 1;
    }
    counts.into_iter().max_by_key(|(_, rank)| *rank).map(|(key, _)| key.clone())
}

/// Joins items with commas, or gives "nothing" if there are none.
fn join_or_nothing(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "nothing".to_owned() } else { items.join(", ") }
}
