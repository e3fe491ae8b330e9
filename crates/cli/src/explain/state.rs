//! What a rule remembers, in words.

use portent_plan::{
    Batch, Delivery, Expr, Join, Limit, Pick, Placement, Program, Rule, Source, Store, StoreKind,
    Stretch,
};

use super::listed;
use crate::report::{counted, period};

pub(super) fn state(program: &Program, rule: &Rule) -> String {
    let stage = &rule.stage;
    let mut parts = Vec::from_iter(source(&rule.source));
    match rule.ties.store.as_ref().map(|store| &store.kind) {
        Some(StoreKind::Partitions(_)) => parts.push("the open partitions".to_owned()),
        Some(StoreKind::Unidirectional) => {}
        Some(kind)
            if *kind != StoreKind::Tally
                && stage.windows.limits().next().is_none()
                && stage.windows.batch().is_none() =>
        {
            parts.push("every row".to_owned());
        }
        _ => parts.extend(stage.windows.limits().map(window)),
    }
    parts.extend(stage.windows.batch().map(batch));
    parts.extend(rule.ties.store.iter().flat_map(|store| indexes(program, rule, store)));
    parts.extend(
        stage.priors.iter().map(|prior| prior.back).max().map(|back| window(&Limit::Length(back))),
    );
    if !stage.lanes.is_empty() {
        let each = if stage.group_by.is_empty() { "" } else { " for each group" };
        parts.push(counted(stage.lanes.len() as u64, "running aggregate") + each);
    }
    parts.extend(rule.output.delivery.as_ref().and_then(held_back));
    match (&rule.placement, &rule.ties.context) {
        _ if parts.is_empty()
            && (rule.placement == Placement::Stateless || !rule.ties.is_empty()) =>
        {
            "none".to_owned()
        }
        (_, Some(context)) => format!("for each partition of {}: {}", context.label, listed(parts)),
        (Placement::PerKey(keys), _) => {
            format!("for each {}: {}", keys.join(" and "), listed(parts))
        }
        _ => format!("one for all events: {}", listed(parts)),
    }
}

fn source(source: &Source) -> Option<String> {
    let up_to =
        |limit: Option<_>| limit.map(|it| format!(" for up to {}", period(it))).unwrap_or_default();
    Some(match source {
        Source::Stream => return None,
        Source::Join(join) => return scans(join),
        Source::Pattern(_) => "the pattern's open attempts".to_owned(),
        Source::Steps(steps) => format!("one open attempt{}", up_to(steps.within)),
        Source::Recognize(it) => format!("the rows of open attempts{}", up_to(it.within)),
    })
}

fn scans(join: &Join) -> Option<String> {
    let mut probes =
        join.ways.iter().flatten().chain(join.links.iter().flatten().map(|it| &it.probe));
    let advice = "no index, so it goes through every row of a stream that no equality ties";
    probes.any(|probe| probe.key.is_empty()).then(|| advice.to_owned())
}

fn indexes(program: &Program, rule: &Rule, store: &Store) -> Vec<String> {
    let fields = match (&rule.source, rule.inputs.first()) {
        (Source::Stream, Some(input)) => &program.schemas()[input.ty].fields,
        _ => &rule.output.columns,
    };
    let name = |slot: usize| fields.get(slot).map_or("a tag's field", |field| &field.name);
    let index = |keys: &Vec<Expr>| {
        let names = Vec::from_iter(keys.iter().flat_map(Expr::fields).map(name));
        format!("an index on {}", names.join(" and "))
    };
    let is_used = |keys: &&Vec<Expr>| !keys.is_empty() && store.kind != StoreKind::Tally;
    store.indexes.iter().filter(is_used).map(index).collect()
}

fn held_back(delivery: &Delivery) -> Option<String> {
    let rate = delivery.rate?;
    let stretch = match rate.every {
        Some(Stretch::Rows(count)) => counted(count as u64, "event"),
        Some(Stretch::Time(span)) => period(span),
        None => "a partition".to_owned(),
    };
    Some(match rate.pick {
        Pick::Each | Pick::All => format!("the results of {stretch}"),
        Pick::Last => format!("the last result of {stretch}"),
        Pick::First | Pick::Snapshot => format!("when it last reported, to wait {stretch}"),
    })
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
