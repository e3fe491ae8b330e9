//! `portent explain`: where each rule runs in the services, and what it remembers.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::PathBuf;

use portent_epl::plan::{Batch, Limit, Placement, Role, Rule, Site, Source};
use portent_epl::{Options, Program};

use crate::report::{counted, period, printable};
use crate::rules;

#[derive(clap::Args)]
pub(crate) struct ExplainArgs {
    /// The rule file
    rules: PathBuf,

    /// The services' key field [default: the field that most rules are keyed on]
    #[arg(long, env = "PORTENT_KEY_FIELD", value_name = "NAME")]
    key_field: Option<String>,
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
        // Its diagnostics have been shown.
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
        let mut rule = &program.plan()[number];
        match (rule.role, program.cascade()) {
            (Role::Tap, _) => continue,
            (Role::Reader, Some(cascade)) => {
                rule = &cascade.readers[number];
                (site, why) = ("in the predictor".to_owned(), "it reads predictions".to_owned());
            }
            _ => {}
        }
        let name = |ty| &*program.schemas()[ty].name;
        let reads: BTreeSet<_> = rule.inputs.iter().map(|input| name(input.ty)).collect();
        let gives = [
            rule.reports.then(|| "matches".to_owned()),
            rule.raises_alarms().then(|| "alarms".to_owned()),
            (rule.forecast().is_some() && rule.role != Role::Reader)
                .then(|| "forecasts".to_owned()),
            rule.output.insert.map(|insert| format!("{} events", name(insert.ty))),
        ];
        writeln!(out, "{}", printable(&rule.name))?;
        for (label, text) in [
            ("placement", site),
            ("because", why),
            ("reads", listed(reads)),
            ("state", state(rule)),
            ("gives", listed(gives.into_iter().flatten())),
        ] {
            writeln!(out, "  {label:<10} {}", printable(&text))?;
        }
    }
    Ok(())
}

fn commonest_key(program: &Program) -> Option<String> {
    let keys = program.plan().iter().flat_map(|rule| match &rule.placement {
        Placement::PerKey(keys) => keys.as_slice(),
        _ => &[],
    });
    let mut counts = BTreeMap::new();
    // Of two that are as common, the one written first.
    for (position, key) in keys.enumerate() {
        counts.entry(key).or_insert((0, std::cmp::Reverse(position))).0 += 1;
    }
    counts.into_iter().max_by_key(|(_, rank)| *rank).map(|(key, _)| key.clone())
}

fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "nothing".to_owned() } else { items.join(", ") }
}

fn state(rule: &Rule) -> String {
    let stage = &rule.stage;
    let mut parts = match &rule.source {
        Source::Stream => vec![],
        Source::Pattern(_) => vec!["the pattern's open attempts".to_owned()],
        Source::Steps(steps) => {
            let limit = steps.within.map(|limit| format!(" for up to {}", period(limit)));
            vec![format!("one open attempt{}", limit.unwrap_or_default())]
        }
    };
    parts.extend(stage.windows.limits().map(window));
    parts.extend(stage.windows.batch().map(batch));
    parts.extend(
        stage.priors.iter().map(|prior| prior.back).max().map(|back| window(&Limit::Length(back))),
    );
    if !stage.lanes.is_empty() {
        let each = if stage.group_by.is_empty() { "" } else { " for each group" };
        parts.push(counted(stage.lanes.len() as u64, "running aggregate") + each);
    }
    match &rule.placement {
        Placement::Stateless => "none".to_owned(),
        Placement::PerKey(keys) => format!("for each {}: {}", keys.join(" and "), listed(parts)),
        Placement::Shared(_) => format!("one for all events: {}", listed(parts)),
    }
}

fn window(limit: &Limit) -> String {
    let events = |count: &usize| counted(*count as u64, "event");
    match limit {
        Limit::Length(count) => format!("the last {}", events(count)),
        Limit::Time(span) | Limit::ExternalTime(_, span) => {
            format!("the events of the last {}", period(*span))
        }
        Limit::Silence(span) => format!("all events since a silence of {}", period(*span)),
        Limit::FirstLength(count) => format!("the first {}", events(count)),
        Limit::FirstTime(span) => format!("the events of the first {}", period(*span)),
        Limit::Unique(_) => "the latest event of each key".to_owned(),
        Limit::FirstUnique(_) => "the first event of each key".to_owned(),
        Limit::Sort(count, _) => format!("the top {}", events(count)),
    }
}

fn batch(batch: &Batch) -> String {
    let sizes =
        [batch.length.map(|count| counted(count as u64, "event")), batch.period.map(period)];
    format!("a batch of {}", Vec::from_iter(sizes.into_iter().flatten()).join(" or "))
}
