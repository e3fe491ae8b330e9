//! Describes the state that a rule keeps, for `portent explain`.

use portent_plan::{
    BatchWindow, ExpiryPolicy, Expr, Join, MatchSpec, OutputClause, OutputInterval, OutputMode,
    Placement, Program, Rule, Store, StoreKind,
};

use super::join_or_nothing;
use crate::report::{counted, period};

/// Describes all that a rule remembers, and for which key or context partition.
pub(super) fn describe_state(program: &Program, rule: &Rule) -> String {
    let windowing = &rule.windowing;
    let mut parts = Vec::from_iter(describe_matching(&rule.matching));
    match rule.stores.own.as_ref().map(|store| &store.kind) {
        Some(StoreKind::Context(_)) => parts.push("the open partitions".to_owned()),
        Some(StoreKind::Unidirectional) => {}
        Some(kind)
            if *kind != StoreKind::AggregateTable
                && windowing.windows.policies().next().is_none()
                && windowing.windows.batch().is_none() =>
        {
            parts.push("every row".to_owned());
        }
        _ => parts.extend(windowing.windows.policies().map(describe_window)),
    }
    parts.extend(windowing.windows.batch().map(describe_batch));
    parts.extend(rule.stores.own.iter().flat_map(|store| describe_indexes(program, rule, store)));
    let farthest_back = windowing.priors.iter().map(|prior| prior.back).max();
    parts.extend(farthest_back.map(|back| describe_window(&ExpiryPolicy::Length(back))));
    if !windowing.accumulators.is_empty() {
        let each = if windowing.group_by.is_empty() { "" } else { " for each group" };
        parts.push(counted(windowing.accumulators.len() as u64, "running aggregate") + each);
    }
    parts.extend(rule.output.clause.as_ref().and_then(describe_output_clause));
    match (&rule.placement, &rule.stores.context) {
        _ if parts.is_empty()
            && (rule.placement == Placement::Stateless || !rule.stores.is_empty()) =>
        {
            "none".to_owned()
        }
        (_, Some(context)) => {
            format!("for each partition of {}: {}", context.label, join_or_nothing(parts))
        }
        (Placement::PerKey(keys), _) => {
            format!("for each {}: {}", keys.join(" and "), join_or_nothing(parts))
        }
        _ => format!("one for all events: {}", join_or_nothing(parts)),
    }
}

/// Describes the state that a rule's pattern keeps, or warns of a join without an index. `None` for
/// a plain stream, and for a join whose lookups all have an index.
fn describe_matching(matching: &MatchSpec) -> Option<String> {
    let up_to =
        |limit: Option<_>| limit.map(|it| format!(" for up to {}", period(it))).unwrap_or_default();
    Some(match matching {
        MatchSpec::Stream => return None,
        MatchSpec::Join(join) => return full_scan_warning(join),
        MatchSpec::Pattern(_) => "the pattern's open attempts".to_owned(),
        MatchSpec::Steps(steps) => format!("one open attempt{}", up_to(steps.within)),
        MatchSpec::Recognize(it) => format!("the rows of open attempts{}", up_to(it.within)),
    })
}

/// A warning if some lookup of the join has no key, and so scans every row.
fn full_scan_warning(join: &Join) -> Option<String> {
    let mut probes =
        join.probe_orders.iter().flatten().chain(join.links.iter().flatten().map(|it| &it.probe));
    let advice = "no index, so it goes through every row of a stream that no equality ties";
    probes.any(|probe| probe.key.is_empty()).then(|| advice.to_owned())
}

/// Describes each index of a store by its fields.
fn describe_indexes(program: &Program, rule: &Rule, store: &Store) -> Vec<String> {
    let fields = match (&rule.matching, rule.inputs.first()) {
        (MatchSpec::Stream, Some(input)) => &program.schemas()[input.ty].fields,
        _ => &rule.output.columns,
    };
    let name = |slot: usize| fields.get(slot).map_or("a tag's field", |field| &field.name);
    let index = |keys: &Vec<Expr>| {
        let names = Vec::from_iter(keys.iter().flat_map(Expr::fields).map(name));
        format!("an index on {}", names.join(" and "))
    };
    let is_used = |keys: &&Vec<Expr>| !keys.is_empty() && store.kind != StoreKind::AggregateTable;
    store.indexes.iter().filter(is_used).map(index).collect()
}

/// Describes what an `output` clause remembers between reports. `None` if it sets no rate.
fn describe_output_clause(clause: &OutputClause) -> Option<String> {
    let rate = clause.rate?;
    let interval = match rate.every {
        Some(OutputInterval::Rows(count)) => counted(count as u64, "event"),
        Some(OutputInterval::Time(span)) => period(span),
        None => "a partition".to_owned(),
    };
    Some(match rate.mode {
        OutputMode::Each | OutputMode::All => format!("the results of {interval}"),
        OutputMode::Last => format!("the last result of {interval}"),
        OutputMode::First | OutputMode::Snapshot => {
            format!("when it last reported, to wait {interval}")
        }
    })
}

/// Describes the events that a window with this policy holds.
fn describe_window(policy: &ExpiryPolicy) -> String {
    let events = |count: &usize| counted(*count as u64, "event");
    match policy {
        ExpiryPolicy::Length(count) => format!("the last {}", events(count)),
        ExpiryPolicy::Time(span) | ExpiryPolicy::ExternalTime(_, span) => {
            format!("the events of the last {}", period(*span))
        }
        ExpiryPolicy::Inactivity(span) => {
            format!("all events since a silence of {}", period(*span))
        }
        ExpiryPolicy::FirstLength(count) => format!("the first {}", events(count)),
        ExpiryPolicy::FirstTime(span) => format!("the events of the first {}", period(*span)),
        ExpiryPolicy::Unique(_) => "the latest event of each key".to_owned(),
        ExpiryPolicy::FirstUnique(_) => "the first event of each key".to_owned(),
        ExpiryPolicy::Sort(count, _) => format!("the top {}", events(count)),
    }
}

/// Describes a batch window by its length or period.
fn describe_batch(batch: &BatchWindow) -> String {
    let sizes =
        [batch.length.map(|count| counted(count as u64, "event")), batch.period.map(period)];
    format!("a batch of {}", Vec::from_iter(sizes.into_iter().flatten()).join(" or "))
}
