//! `portent why`: explains which conditions of a rule held for an entity at a moment.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{bail, ensure};
use portent_convert::explanation_message;
use portent_engine::{WhyQuery, WhyRequest};
use portent_event::{Period, Timestamp};
use portent_proto::console::v1::{AskWhyRequest, AskWhyResponse, ListedMatch};
use portent_proto::evidence::v1::{Account, Finding, FindingKind};
use portent_proto::r#match::v1::Match;
use serde_json::{Value as Json, json};

use crate::client::Server;
use crate::exit::Exit;
use crate::flags::{parse_setting, parse_time};
use crate::input::InputArgs;
use crate::report::{
    Fields, ListFormat, counted, evidence_json, period, printable, timestamp_ms, variant_name,
    write_evidence, write_json,
};
use crate::rules;
use crate::runtime::block_on;

#[derive(clap::Args)]
#[command(mut_arg("events", |events| events.required(false).requires("rules")))]
pub(crate) struct WhyArgs {
    /// The name of the rule to ask about
    #[arg(long)]
    rule: String,

    /// The entity to ask about, or a value of the rule's own key, such as a road [default: all]
    #[arg(long)]
    entity: Option<String>,

    /// The event time to ask about: 2026-03-01T08:00:00Z, epoch milliseconds, or 2h (ago) [default:
    /// the time of the last event]
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_negative_numbers = true)]
    at: Option<i64>,

    /// The output format
    #[arg(long, value_enum, default_value_t = ListFormat::Table)]
    format: ListFormat,

    /// The rule set that has the rule; needed if several sets have it, or the set is a shadow
    #[arg(long, value_name = "SET", conflicts_with = "rules")]
    rule_set: Option<String>,

    #[command(flatten)]
    server: Server,

    /// Run this rule file over --events, instead of asking the services
    #[arg(long, value_name = "FILE", requires = "events")]
    rules: Option<PathBuf>,

    /// Override the value of a variable in --rules; may be repeated
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = parse_setting, requires = "rules")]
    settings: Vec<(String, String)>,

    #[command(flatten)]
    input: Option<InputArgs>,
}

pub(crate) fn why(args: &WhyArgs) -> anyhow::Result<()> {
    let Some((path, input)) = args.rules.as_ref().zip(args.input.as_ref()) else {
        return print_answer(args, &block_on(ask_services(args))?);
    };
    let options = input.compile_options(&args.settings);
    let program = rules::load(path, &options)?;
    let mut request = WhyRequest::default();
    (request.rule, request.entity) = (args.rule.clone(), args.entity.clone());
    (request.key_field, request.at) = (options.key_field, args.at.map(Timestamp::from_millis));
    let mut query = WhyQuery::new(&program, request)?;
    let mut span_ms = None;
    let read = input.stream(&program, 2, |batch| {
        for record in batch.iter() {
            let time_ms = record.time.millis();
            let (_, last_ms) = span_ms.get_or_insert((time_ms, time_ms));
            *last_ms = time_ms.max(*last_ms);
            query.handle(record);
        }
        Ok(())
    })?;
    eprint!("{read}");
    match (span_ms, args.at) {
        (None, _) => bail!("there are no events"),
        (Some((first_ms, _)), Some(at_ms)) if at_ms < first_ms => {
            let [at, first] = [at_ms, first_ms].map(timestamp_ms);
            bail!("the events do not reach back to {at}: they begin at {first}")
        }
        (Some((_, last_ms)), Some(at_ms)) if at_ms > last_ms => {
            let last = timestamp_ms(last_ms);
            eprintln!("note: the events end at {last}; the rest is taken for silence");
        }
        _ => {}
    }
    let account = Some(explanation_message(&query.finish()));
    print_answer(args, &AskWhyResponse { account, ..AskWhyResponse::default() })?;
    ensure!(read.fault_count() == 0, Exit::Fault);
    Ok(())
}

async fn ask_services(args: &WhyArgs) -> anyhow::Result<AskWhyResponse> {
    let request = AskWhyRequest {
        rule_set: args.rule_set.clone().unwrap_or_default(),
        rule: args.rule.clone(),
        entity: args.entity.clone().unwrap_or_default(),
        at_ms: args.at,
    };
    args.server.answer(args.server.connect().await?.ask_why(request).await)
}

fn print_answer(args: &WhyArgs, answer: &AskWhyResponse) -> anyhow::Result<()> {
    let Some(account) = &answer.account else {
        let [at, from] = [args.at, answer.history_from_ms]
            .map(|time_ms| timestamp_ms(time_ms.unwrap_or_default()));
        bail!("the history kept does not reach back to {at}: it begins at {from}");
    };
    let out = &mut io::stdout().lock();
    match args.format {
        ListFormat::Table => write_explanation(out, args, answer, account)?,
        ListFormat::Jsonl => write_json(out, &to_json(args, answer, account))?,
    }
    if let Some(from_ms) = answer.history_from_ms {
        let (prefix, effect) = match answer.incomplete {
            true => ("warning", "the rule looks further back, so it may have judged otherwise"),
            false => ("note", "the counts start there"),
        };
        eprintln!("{prefix}: the history kept begins at {}; {effect}", timestamp_ms(from_ms));
    }
    if answer.late_events > 0 {
        let events = counted(answer.late_events, "event");
        eprintln!(
            "note: {events} came out of order; this account has them in order, as the rule has \
             unless `portent status` says that they came too late"
        );
    }
    if answer.outage_ms > 0 {
        let length = period(Period::from_millis(answer.outage_ms));
        eprintln!(
            "warning: input was down for {length}; this account takes that for silence, as the rule did not"
        );
    }
    Ok(())
}

fn write_explanation(
    out: &mut impl Write,
    args: &WhyArgs,
    answer: &AskWhyResponse,
    account: &Account,
) -> io::Result<()> {
    let entity = args.entity.as_ref().map_or(String::new(), |entity| format!(" for {entity}"));
    let set = match answer.rule_set.as_str() {
        "" => String::new(),
        set => format!(" ({set}, version {})", answer.rule_set_version),
    };
    let outcome = match account.last_match_ms {
        None => "had not matched".to_owned(),
        Some(last_ms) if last_ms == account.time_ms => "matched at that moment".to_owned(),
        Some(last_ms) => format!("had last matched at {}", timestamp_ms(last_ms)),
    };
    let moment = timestamp_ms(account.time_ms);
    writeln!(out, "{}", printable(&format!("{}{set}{entity} at {moment}: {outcome}", args.rule)))?;
    let (events, times) = (counted(account.events, "event"), counted(account.matches, "time"));
    writeln!(out, "It had read {events} and matched {times}.")?;
    for (row, cancelled) in corrections(answer) {
        let correction = match cancelled {
            true => "was cancelled, as late events showed that it did not hold",
            false => "came late, after its entity's clock had passed that time",
        };
        let time = timestamp_ms(row.time_ms);
        let fields = Fields::Named(&row.fields).to_pairs();
        writeln!(out, "{}", printable(&format!("The match at {time} {correction}: {fields}")))?;
    }
    account.findings.iter().try_for_each(|finding| {
        writeln!(
            out,
            "\n{}  {}",
            timestamp_ms(finding.time_ms),
            printable(&describe_finding(finding))
        )?;
        finding.evidence.iter().try_for_each(|evidence| write_evidence(out, evidence))
    })
}

/// The corrected matches, each with `true` if it was cancelled and `false` if it came late.
fn corrections(answer: &AskWhyResponse) -> impl Iterator<Item = (&Match, bool)> {
    let listed = answer.corrections.iter();
    listed.filter_map(|ListedMatch { r#match, cancelled }| Some((r#match.as_ref()?, *cancelled)))
}

fn describe_finding(finding: &Finding) -> String {
    let Finding { subject, count, .. } = finding;
    let until =
        finding.due_ms.map_or(String::new(), |due_ms| format!(" until {}", timestamp_ms(due_ms)));
    let attempts = counted(*count, "attempt");
    let text = match finding.kind() {
        FindingKind::Missing => return format!("there had been no event of the type {subject}"),
        FindingKind::Window => return format!("{subject} holds {}{until}", counted(*count, "row")),
        FindingKind::Waiting => return format!("{attempts} waiting for {subject}{until}"),
        FindingKind::Guarding => return format!("{attempts} would end on {subject}{until}"),
        FindingKind::Taken => format!("{subject} took an event"),
        FindingKind::Refused => format!("{subject} refused an event"),
        FindingKind::Unawaited => format!("{subject} came, but no attempt was waiting for it"),
        FindingKind::Forbidden => format!("{subject} came, which a `not` forbids"),
        FindingKind::TimedOut => format!("an attempt ran out of time, waiting for {subject}"),
        FindingKind::Superseded => {
            format!("an attempt that waited for {subject} gave way to a new one")
        }
        FindingKind::Held => format!("{subject} held"),
        FindingKind::Failed => format!("{subject} did not hold"),
        FindingKind::Reset => "an edit started the rule afresh".to_owned(),
        FindingKind::Suspended => format!("the rule was suspended: {subject}"),
        FindingKind::Abandoned => {
            "timers keep firing with no event, so the account ends here".to_owned()
        }
        FindingKind::Unspecified => subject.clone(),
    };
    if *count > 1 { format!("{text} (the last of {count} like it)") } else { text }
}

fn to_json(args: &WhyArgs, answer: &AskWhyResponse, account: &Account) -> Json {
    let finding = |finding: &Finding| {
        json!({
            "kind": variant_name(finding.kind().as_str_name(), "FINDING_KIND_"),
            "subject": finding.subject,
            "time": finding.time_ms,
            "count": finding.count,
            "due": finding.due_ms,
            "evidence": finding.evidence.as_ref().map(evidence_json),
        })
    };
    let corrections = corrections(answer).map(|(row, cancelled)| {
        let kind = if cancelled { "cancelled" } else { "late" };
        json!({ "kind": kind, "time": row.time_ms, "fields": Fields::Named(&row.fields) })
    });
    let is_from_services = !answer.rule_set.is_empty();
    json!({
        "rule": args.rule,
        "set": is_from_services.then_some(&answer.rule_set),
        "version": is_from_services.then_some(answer.rule_set_version),
        "entity": args.entity,
        "time": account.time_ms,
        "events": account.events,
        "last_event": account.last_event_ms,
        "matches": account.matches,
        "last_match": account.last_match_ms,
        "findings": Json::from_iter(account.findings.iter().map(finding)),
        "corrections": Json::from_iter(corrections),
        "history_from": answer.history_from_ms,
        "incomplete": answer.incomplete,
        "late_events": answer.late_events,
        "outage_ms": answer.outage_ms,
    })
}
