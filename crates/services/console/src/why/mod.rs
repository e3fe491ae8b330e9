//! Answers why queries, by running a rule over the stored events again.

mod corrections;
mod heartbeats;
mod stored_events;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use portent_convert::explanation_message;
use portent_engine::{WhyError, WhyQuery, WhyRequest};
use portent_event::{Event, Record, Timestamp};
use portent_formats::{Attributes, Binder};

use portent_proto::console::v1::{AskWhyRequest, AskWhyResponse, GetRuleSetRequest};
use portent_proto::control::v1::RuleSet;
use portent_proto::is_shadow;
use portent_runtime::streams::{EVENTS, MATCHES, Stream, partition_of};
use tonic::{Result, Status};

use self::stored_events::{EventFilter, StoredEvent, StoredEvents};
use crate::changes::{Document, Revision};
use crate::limits;
use crate::rules::{Rules, key_field, program_of};

/// How many of a set's latest versions are searched for a rule that has since been removed.
const MAX_VERSIONS_SEARCHED: usize = 32;

pub(crate) async fn explain(rules: &Rules, request: AskWhyRequest) -> Result<AskWhyResponse> {
    let platform = &rules.platform;
    let mut why_request = WhyRequest::default();
    why_request.rule = request.rule.clone();
    why_request.entity = Some(request.entity.clone()).filter(|entity| !entity.is_empty());
    why_request.key_field = Some(key_field(platform).await?).filter(|field| !field.is_empty());
    why_request.at = request.at_ms.map(Timestamp::from_millis);
    let SetWithRule { set, is_local } = find(rules, &request.rule_set, &why_request).await?;

    let request = AskWhyRequest { rule_set: set.name.clone(), ..request };
    let partition = partition_of(&request.entity, platform.partitions());
    let subjects = |of: Stream| if is_local { of.partition(partition) } else { of.all() };
    let wanted =
        EventFilter { entity: &request.entity, needs_others: !is_local, until_ms: request.at_ms };
    let mut stored = StoredEvents::read(platform, &subjects(EVENTS), &wanted).await?;
    let mut response = AskWhyResponse {
        rule_set: set.name.clone(),
        history_from_ms: stored.from_ms,
        late_events: stored.events.iter().filter(|event| event.is_late).count() as u64,
        outage_ms: stored.outage_ms,
        ..AskWhyResponse::default()
    };
    if request.at_ms.is_some() && request.at_ms < stored.from_ms {
        return Ok(AskWhyResponse { incomplete: true, ..response });
    }

    response.corrections = corrections::read(platform, &subjects(MATCHES), &request).await?;

    let document = Document::RuleSet(set.name.clone());
    let revisions = rules.changes.query(|index| Ok(index.versions_of(&document)?.to_vec())).await?;
    let is_silent = stored.events.is_empty();
    if is_silent {
        why_request.at.get_or_insert(Timestamp::from_millis(portent_runtime::now_ms()));
    }
    let mut rerun = Rerun { why_request, attributes: stored.attributes.clone(), running: None };
    for (revision, events) in by_version(&mut stored, &revisions, request.at_ms) {
        let set = content(rules, &set.name, revision).await?;
        rerun = limits::run_check(move || rerun.run_version(&set, &events)).await?;
    }
    if rerun.running.is_none() && is_silent {
        rerun = limits::run_check(move || rerun.run_version(&set, &[])).await?;
    }
    let Some((version, query)) = rerun.running else {
        let refusal = format!("`{}` was not in effect at that time", rerun.why_request.rule);
        return Err(Status::failed_precondition(refusal));
    };
    let explanation = limits::run_check(move || query.finish()).await?;
    response.incomplete = explanation.earliest_relevant.map(Timestamp::millis) < stored.from_ms;
    let account = Some(explanation_message(&explanation));
    Ok(AskWhyResponse { rule_set_version: version, account, ..response })
}

/// Takes the events out of `stored` in time order, grouped by the rule set's version in effect.
/// Every version from the first event's up to `at_ms` gets a group, even if it had no events.
fn by_version<'r>(
    stored: &mut StoredEvents,
    revisions: &'r [Revision],
    at_ms: Option<i64>,
) -> Vec<(&'r Revision, Vec<StoredEvent>)> {
    let mut events = Vec::from(std::mem::take(&mut stored.events));
    events.sort_by_key(|event| (event.reading.time, event.reading.number));
    let mut by_version = Vec::new();
    let mut begun = 0;
    for event in events {
        let due = revisions
            .partition_point(|revision| revision.version.change <= stored.change_in_effect(&event));
        let first = if begun == 0 { due.saturating_sub(1) } else { begun.min(due) };
        by_version.extend(revisions[first..due].iter().map(|revision| (revision, Vec::new())));
        begun = begun.max(due);
        if let Some((_, events)) = by_version.last_mut() {
            events.push(event);
        }
    }
    // Add the versions made after the last event. They have no position among the events, so
    // compare the wall-clock time at which they were made with `at_ms`.
    let since =
        revisions[begun..].iter().take_while(|revision| Some(revision.version.time_ms) <= at_ms);
    by_version.extend(since.map(|revision| (revision, Vec::new())));
    by_version
}

/// A why query's rerun of stored events, which carries on across versions of the rule set.
struct Rerun {
    why_request: WhyRequest,
    attributes: Arc<Attributes>,
    /// The rule set's version number, and the query that is running under it. `None` while the
    /// current version lacks the rule.
    running: Option<(u64, WhyQuery)>,
}

impl Rerun {
    /// Switches to a version of the rule set, and runs the events from when it was in effect.
    fn run_version(mut self, set: &RuleSet, events: &[StoredEvent]) -> Self {
        let before = self.running.take();
        let Some(program) = program_of(set) else { return self };
        let query = match before {
            Some((_, mut query)) => query.edit(&program).map(|()| query),
            None => WhyQuery::new(&program, self.why_request.clone()),
        };
        let Ok(mut query) = query else { return self };
        let (mut binder, mut bound) = (Binder::new(program.schemas()), Vec::new());
        binder.set_attributes(self.attributes.clone());
        for StoredEvent { reading, values, .. } in events {
            let ty = binder.bind(reading, values, &mut bound).ok().flatten();
            let event = ty.map(|ty| Event { ty, values: &bound });
            query.handle(Record { time: reading.time, event });
        }
        Self { running: Some((set.version, query)), ..self }
    }
}

/// A version's rule set, or an empty one for a version that removes the set.
async fn content(rules: &Rules, name: &str, revision: &Revision) -> Result<RuleSet> {
    if !revision.has_text() {
        return Ok(RuleSet::default());
    }
    let request = GetRuleSetRequest { name: name.to_owned(), version: revision.version.number };
    Ok(rules.get(request).await?.rule_set.unwrap_or_default())
}

/// The latest version of a set that has the requested rule.
struct SetWithRule {
    set: RuleSet,
    /// Whether the rule is a local rule, so that only one entity's events are needed.
    is_local: bool,
}

/// Finds the set that has the requested rule: the latest such version of the set `name` or, if
/// `name` is empty, the only current set that has the rule.
async fn find(rules: &Rules, name: &str, why_request: &WhyRequest) -> Result<SetWithRule> {
    let candidates = rules.changes.query(|index| {
        if name.is_empty() {
            let sets = index.rule_sets().filter(|(name, _)| !is_shadow(name));
            let latest = sets.map(|(name, latest)| (name.to_owned(), latest.clone()));
            return Ok(Vec::from_iter(latest));
        }
        let versions = index.versions_of(&Document::RuleSet(name.to_owned()))?.iter().rev();
        let versions = versions.filter(|version| version.has_text()).take(MAX_VERSIONS_SEARCHED);
        Ok(versions.map(|version| (name.to_owned(), version.clone())).collect())
    });
    let (mut sets, mut refusals) = (Vec::new(), Vec::new());
    for (set, revision) in candidates.await? {
        let set = content(rules, &set, &revision).await?;
        let why_request = why_request.clone();
        let tried = limits::run_check(move || {
            let query = WhyQuery::new(&program_of(&set)?, why_request);
            Some(query.map(|query| SetWithRule { is_local: query.is_local(), set }))
        });
        match tried.await? {
            Some(Ok(found)) if !name.is_empty() => return Ok(found),
            Some(Ok(found)) => sets.push(found),
            Some(Err(unknown @ WhyError::UnknownRule(..))) => refusals.push(unknown),
            Some(Err(other)) => return Err(Status::failed_precondition(other.to_string())),
            None => {}
        }
    }
    let rule = &why_request.rule;
    match (sets.len(), refusals.first().filter(|_| refusals.len() == 1 || !name.is_empty())) {
        (1, _) => Ok(sets.remove(0)),
        (0, Some(unknown)) => Err(Status::not_found(unknown.to_string())),
        (0, None) => Err(Status::not_found(format!("no rule set has a rule `{rule}`"))),
        _ => {
            let names =
                Vec::from_iter(sets.iter().map(|found| format!("`{}`", found.set.name))).join(", ");
            Err(Status::invalid_argument(format!(
                "several rule sets have a rule `{rule}`; name one of {names}"
            )))
        }
    }
}
