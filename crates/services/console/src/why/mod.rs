//! Says what held and what did not, by running a rule over the stored events once more.

mod corrections;
mod heartbeats;
mod past;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use portent_engine::{Inquiry, Question, Unanswerable};
use portent_event::{Event, Record, Timestamp};
use portent_formats::{Attributes, Binder};
use portent_plan::Program;
use portent_proto::console::v1::{AskWhyRequest, AskWhyResponse, GetRuleSetRequest};
use portent_proto::control::v1::RuleSet;
use portent_proto::is_shadow;
use portent_runtime::streams::{EVENTS, MATCHES, Stream, partition_of};
use tonic::Status;

use self::past::{Past, PastEvent, Wanted};
use crate::changes::{Document, Revision};
use crate::limits;
use crate::rules::{Rules, key_field};

/// How many of a set's latest versions are searched for a rule that it no longer has.
const MAX_VERSIONS_SEARCHED: usize = 32;

pub(crate) async fn ask(rules: &Rules, request: AskWhyRequest) -> Result<AskWhyResponse, Status> {
    let (platform, mut question) = (&rules.platform, Question::default());
    question.rule = request.rule.clone();
    question.entity = Some(request.entity.clone()).filter(|entity| !entity.is_empty());
    question.key_field = Some(key_field(platform).await?).filter(|field| !field.is_empty());
    question.at = request.at_ms.map(Timestamp::from_millis);
    let Holder { set, is_local } = find(rules, &request.rule_set, &question).await?;

    let request = AskWhyRequest { rule_set: set.name.clone(), ..request };
    let partition = partition_of(&request.entity, platform.partitions());
    let subjects = |of: Stream| if is_local { of.partition(partition) } else { of.all() };
    let wanted =
        Wanted { entity: &request.entity, needs_others: !is_local, until_ms: request.at_ms };
    let mut past = Past::read(platform, &subjects(EVENTS), &wanted).await?;
    let mut response = AskWhyResponse {
        rule_set: set.name.clone(),
        history_from_ms: past.from_ms,
        late_events: past.events.iter().filter(|event| event.is_late).count() as u64,
        outage_ms: past.outage_ms,
        ..AskWhyResponse::default()
    };
    if request.at_ms.is_some() && request.at_ms < past.from_ms {
        return Ok(AskWhyResponse { incomplete: true, ..response });
    }

    response.corrections = corrections::read(platform, &subjects(MATCHES), &request).await?;

    let document = Document::RuleSet(set.name.clone());
    let revisions = rules.changes.ask(|index| Ok(index.known(&document)?.to_vec())).await?;
    let is_silent = past.events.is_empty();
    if is_silent {
        question.at.get_or_insert(Timestamp::from_millis(portent_runtime::now_ms()));
    }
    let mut rerun = Rerun { question, attributes: past.attributes.clone(), running: None };
    for (revision, events) in spans(&mut past, &revisions, request.at_ms) {
        let set = content(rules, &set.name, revision).await?;
        rerun = limits::check(move || rerun.under(&set, &events)).await?;
    }
    if rerun.running.is_none() && is_silent {
        rerun = limits::check(move || rerun.under(&set, &[])).await?;
    }
    let Some((version, inquiry)) = rerun.running else {
        return Err(Status::failed_precondition(format!(
            "`{}` was not in effect at that time",
            rerun.question.rule
        )));
    };
    let account = limits::check(move || inquiry.conclude()).await?;
    response.incomplete = account.rests_on.map(Timestamp::millis) < past.from_ms;
    Ok(AskWhyResponse { rule_set_version: version, account: Some((&account).into()), ..response })
}

/// Takes the events out in time order, with each version that was in effect by the moment.
fn spans<'r>(
    past: &mut Past,
    revisions: &'r [Revision],
    at_ms: Option<i64>,
) -> Vec<(&'r Revision, Vec<PastEvent>)> {
    let mut events = Vec::from(std::mem::take(&mut past.events));
    events.sort_by_key(|event| (event.reading.time, event.reading.number));
    let (mut spans, mut begun) = (Vec::new(), 0);
    for event in events {
        let due = revisions
            .partition_point(|revision| revision.version.change <= past.change_before(&event));
        let first = if begun == 0 { due.saturating_sub(1) } else { begun.min(due) };
        spans.extend(revisions[first..due].iter().map(|revision| (revision, Vec::new())));
        begun = begun.max(due);
        if let Some((_, events)) = spans.last_mut() {
            events.push(event);
        }
    }
    // Only the wall clock tells whether one that followed the last event preceded the moment.
    let since =
        revisions[begun..].iter().take_while(|revision| Some(revision.version.time_ms) <= at_ms);
    spans.extend(since.map(|revision| (revision, Vec::new())));
    spans
}

struct Rerun {
    question: Question,
    attributes: Arc<Attributes>,
    /// With the set's version, while that has the rule.
    running: Option<(u64, Inquiry)>,
}

impl Rerun {
    fn under(mut self, set: &RuleSet, events: &[PastEvent]) -> Self {
        let before = self.running.take();
        let Some(program) = compile(set) else { return self };
        let inquiry = match before {
            Some((_, mut inquiry)) => inquiry.edit(&program).map(|()| inquiry),
            None => Inquiry::new(&program, self.question.clone()),
        };
        let Ok(mut inquiry) = inquiry else { return self };
        let (mut binder, mut bound) = (Binder::new(program.schemas()), Vec::new());
        binder.set_attributes(self.attributes.clone());
        for PastEvent { reading, values, .. } in events {
            let ty = binder.bind(reading, values, &mut bound).ok().flatten();
            inquiry.handle(Record {
                time: reading.time,
                event: ty.map(|ty| Event { ty, values: &bound }),
            });
        }
        Self { running: Some((set.version, inquiry)), ..self }
    }
}

/// Empty for a removal.
async fn content(rules: &Rules, name: &str, revision: &Revision) -> Result<RuleSet, Status> {
    if !revision.has_text() {
        return Ok(RuleSet::default());
    }
    let request = GetRuleSetRequest { name: name.to_owned(), version: revision.version.number };
    Ok(rules.get(request).await?.rule_set.unwrap_or_default())
}

fn compile(set: &RuleSet) -> Option<Program> {
    portent_epl::compile(&set.source, &set.options()).program
}

/// The latest version of a set that has the rule.
struct Holder {
    set: RuleSet,
    is_local: bool,
}

async fn find(rules: &Rules, name: &str, question: &Question) -> Result<Holder, Status> {
    let candidates = rules.changes.ask(|index| {
        if name.is_empty() {
            let sets = index.rule_sets().filter(|(name, _)| !is_shadow(name));
            return Ok(Vec::from_iter(
                sets.map(|(name, latest)| (name.to_owned(), latest.clone())),
            ));
        }
        let versions = index.known(&Document::RuleSet(name.to_owned()))?.iter().rev();
        let versions = versions.filter(|version| version.has_text()).take(MAX_VERSIONS_SEARCHED);
        Ok(versions.map(|version| (name.to_owned(), version.clone())).collect())
    });
    let (mut holders, mut refusals) = (Vec::new(), Vec::new());
    for (set, revision) in candidates.await? {
        let (set, question) = (content(rules, &set, &revision).await?, question.clone());
        let tried = limits::check(move || {
            let inquiry = Inquiry::new(&compile(&set)?, question);
            Some(inquiry.map(|inquiry| Holder { is_local: inquiry.is_local(), set }))
        });
        match tried.await? {
            Some(Ok(holder)) if !name.is_empty() => return Ok(holder),
            Some(Ok(holder)) => holders.push(holder),
            Some(Err(unknown @ Unanswerable::UnknownRule(..))) => refusals.push(unknown),
            Some(Err(other)) => return Err(Status::failed_precondition(other.to_string())),
            None => {}
        }
    }
    let rule = &question.rule;
    match (holders.len(), refusals.first().filter(|_| refusals.len() == 1 || !name.is_empty())) {
        (1, _) => Ok(holders.remove(0)),
        (0, Some(unknown)) => Err(Status::not_found(unknown.to_string())),
        (0, None) => Err(Status::not_found(format!("no rule set has a rule `{rule}`"))),
        _ => {
            let names =
                Vec::from_iter(holders.iter().map(|holder| format!("`{}`", holder.set.name)))
                    .join(", ");
            Err(Status::invalid_argument(format!(
                "several rule sets have a rule `{rule}`; name one of {names}"
            )))
        }
    }
}
