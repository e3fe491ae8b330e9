//! Diagnoses the installation: gathers the health conditions that replicas report, and derives
//! those that need a view of all replicas, such as a missing component.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::try_join_all;
use portent_bus::retry_while_unavailable;
use portent_proto::console::v1::{Diagnosis, ListReplicasResponse};
use portent_proto::control::v1::{Applied, LimitedRule, Timeliness};
use portent_proto::status::v1::{Finding, Replica, Stage};
use portent_runtime::components::{self, Component, partitions_of};
use portent_runtime::health::HealthCondition;
use portent_runtime::now_ms;
use portent_runtime::streams::{self, Stream};
use tonic::Result;

use super::census::MergedCensus;
use super::problem::HealthProblem;
use super::{shortages, timeliness};
use crate::changes::{limited_rules, reports};
use crate::replica::Console;
use crate::status::with_timeout;

/// How often the health metrics are updated when no client calls `ListReplicas`.
const DIAGNOSIS_INTERVAL: Duration = Duration::from_secs(10);

const MATCHER: &str = "matcher";
const CONSOLE: &str = "console";

/// The facts about the installation from which its health problems are derived.
#[derive(Default)]
struct Facts<'a> {
    replicas: &'a [Replica],
    partitions: u32,
    /// The streams that count as full, each with the fraction of its limit in use.
    full_streams: Vec<(Stream, f64)>,
    open_jobs: usize,
    /// The rules that have been suspended or have had state evicted.
    limited_rules: Vec<LimitedRule>,
    /// The statistics on late events. `None` if no partition has reported any.
    timeliness: Option<Timeliness>,
    /// The types and fields that arrive, compared with those that rules read.
    census: MergedCensus,
    /// The latest report of each matcher partition.
    reports: Vec<Applied>,
}

/// Diagnoses the installation periodically, for the metrics. Never returns.
pub(crate) async fn diagnose_periodically<T>(console: &Console) -> T {
    loop {
        tokio::time::sleep(DIAGNOSIS_INTERVAL).await;
        if let Err(status) = diagnose(console).await {
            tracing::warn!("cannot check the installation's health: {}", status.message());
        }
    }
}

/// Lists the live replicas and all that is wrong with the installation, and updates the metrics.
pub(super) async fn diagnose(console: &Console) -> Result<ListReplicasResponse> {
    let Console { platform, open_jobs, views, .. } = console;
    let loading = async { Ok(views.replicas.loaded(platform).await) };
    let replicas = with_timeout(loading).await??.view().alive();
    let fills = streams::ALL.into_iter().map(async |stream| {
        let fill = retry_while_unavailable(|| platform.fill_of(stream)).await?;
        Ok(stream.is_full_at(fill).then_some((stream, fill)))
    });
    let reports = with_timeout(reports(platform)).await?;
    let facts = Facts {
        replicas: &replicas,
        partitions: platform.partitions(),
        full_streams: with_timeout(try_join_all(fills)).await?.into_iter().flatten().collect(),
        open_jobs: open_jobs.count(),
        limited_rules: limited_rules(&reports),
        timeliness: timeliness::merge(&reports),
        census: MergedCensus::merge(&reports, now_ms()),
        reports,
    };
    let derived = facts.derive_problems();
    views.problem_metrics.export(platform, &derived);
    let (diagnoses, Facts { partitions, timeliness, census, .. }) =
        (facts.diagnoses(derived), facts);
    let notes = timeliness.iter().flat_map(timeliness::notes).chain(census.notes());
    let note = |text| Diagnosis { component: MATCHER.to_owned(), text, ..Diagnosis::default() };
    let notes = notes.map(note).collect();
    Ok(ListReplicasResponse { replicas, partitions, diagnoses, timeliness, notes })
}

/// The name of the component whose stage reads a stream. `None` if no stage does.
fn reader_of(stream: Stream) -> Option<&'static str> {
    let reads = |it: &&Component| it.stages.iter().any(|(_, input)| input.name == stream.name);
    components::ALL.iter().find(reads).map(|component| component.name)
}

impl Facts<'_> {
    /// Merges the replicas' own findings with the `derived` problems. Components late in the
    /// pipeline come first, since their problems may be what blocks the earlier ones.
    fn diagnoses(&self, derived: Vec<(&str, HealthProblem)>) -> Vec<Diagnosis> {
        let mut seen = HashSet::new();
        let reported = self.replicas.iter().flat_map(|replica| {
            replica.findings.iter().map(move |finding| (replica.component.as_str(), finding))
        });
        // Drop duplicates. Several replicas often report the same finding, and a finding about a
        // whole process is reported by each component in that process.
        let reported = reported.filter(|(component, finding)| {
            seen.insert((&finding.text, (!finding.is_of_process).then_some(*component)))
        });
        let reported = reported.map(|(component, finding)| {
            let Finding { condition, subject, text, .. } = finding.clone();
            Diagnosis { component: component.to_owned(), text, condition, subject }
        });
        let derived =
            derived.into_iter().map(|(component, HealthProblem { condition, subject, text })| {
                let (component, condition) = (component.to_owned(), condition.name().to_owned());
                Diagnosis { component, text, condition, subject }
            });
        let mut all = Vec::from_iter(reported.chain(derived));
        all.sort_by_key(|it| components::ALL.iter().rev().position(|c| c.name == it.component));
        all
    }

    /// The problems that no replica reports itself, each with the component that it is shown under.
    fn derive_problems(&self) -> Vec<(&'static str, HealthProblem)> {
        let of_components = components::ALL.iter().flat_map(|component| {
            self.problems_of(component).into_iter().map(|problem| (component.name, problem))
        });
        let of_streams = self.full_streams.iter().map(|(stream, fill)| {
            let name = stream.name;
            let percent = 100.0 * fill;
            let text = format!("has the stream `{name}` {percent:.0}% full: {}", stream.remedy());
            let reader = reader_of(*stream).unwrap_or(CONSOLE);
            (reader, HealthProblem::new(HealthCondition::StreamFull, name, text))
        });
        of_components.chain(of_streams).collect()
    }

    fn problems_of(&self, component: &Component) -> Vec<HealthProblem> {
        let own = Vec::from_iter(self.replicas.iter().filter(|it| it.component == component.name));
        if own.is_empty() {
            let text = match (component.name, self.open_jobs) {
                ("optimizer", 0) => return Vec::new(),
                ("optimizer", _) => "is not running, and a job waits for it",
                _ => "is not running",
            };
            let missing =
                HealthProblem::new(HealthCondition::ComponentMissing, component.name, text.into());
            return vec![missing];
        }
        let mut problems = Vec::new();
        // Whether `stream`, when full, blocks this component. It does not block its own reader, nor
        // the console, which writes only when a user makes a change.
        let blocks = |stream: &Stream| {
            component.waits_for(*stream)
                && reader_of(*stream) != Some(component.name)
                && component.name != CONSOLE
        };
        if let Some(full) = self.full_streams.iter().map(|(stream, _)| *stream).find(blocks) {
            let stream = full.name;
            let reader = reader_of(full).unwrap_or_default();
            let text = format!("is held up by {reader}, whose stream `{stream}` is full");
            problems.push(HealthProblem::new(HealthCondition::Lagging, component.name, text));
        } else {
            problems.extend(component.stages.iter().filter_map(|(stage, _)| {
                Some(HealthProblem::new(
                    HealthCondition::Lagging,
                    stage,
                    self.describe_lag(stage, &own)?,
                ))
            }));
        }
        if component.name == MATCHER {
            let suspension = |LimitedRule { rule_set, rule, suspensions, .. }: &LimitedRule| {
                let reason = &suspensions.first()?.reason;
                let text = format!("has suspended `{rule}` of `{rule_set}`: {reason}");
                Some(HealthProblem::of_rule(HealthCondition::RuleSuspended, rule_set, rule, text))
            };
            problems.extend(self.limited_rules.iter().filter_map(suspension));
            problems.extend(self.timeliness.iter().flat_map(timeliness::problems));
            problems.extend(shortages::problems(&self.reports, now_ms()));
            problems.extend(self.census.problems());
        }
        problems
    }

    /// Describes the lag of the stage `name`, or that some of its partitions have no replica.
    /// `None` if the stage keeps up, or has not reported yet.
    fn describe_lag(&self, name: &str, replicas: &[&Replica]) -> Option<String> {
        // A replica's first report has no stages.
        if replicas.iter().all(|replica| replica.stages.is_empty()) {
            return None;
        }
        let stages = replicas.iter().flat_map(|it| &it.stages).filter(|stage| stage.name == name);
        let sum = |part: fn(&Stage) -> u64| stages.clone().map(part).sum::<u64>();
        let all = u64::from(partitions_of(name, self.partitions));
        let held = sum(|it| it.partitions.into());
        if held < all {
            return Some(format!(
                "runs {held} of the {all} partitions of `{name}`; the others are being taken over"
            ));
        }
        let lagging = Some(sum(|it| it.lagging_partitions.into())).filter(|count| *count > 0)?;
        let seconds = stages.clone().map(|stage| stage.lag_ms).max()? / 1_000;
        let remedy = match replicas.len() as u64 {
            _ if all == 1 => "it has one partition, so give it more CPU",
            count if count >= all => {
                "each has a replica of its own, so give them more CPU, or repartition"
            }
            _ if lagging == 1 => "one entity or rule may have most of the load",
            _ => "it needs more replicas, or more CPU",
        };
        let waiting = sum(|it| it.lag_messages);
        Some(format!(
            "is {seconds} s behind in {lagging} of the {all} partitions of `{name}`, with \
             {waiting} messages waiting: {remedy}"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The diagnoses for one replica of each component, where `lagging` of the matcher's four
    /// partitions lag.
    fn diagnosed(lagging: u32, full_streams: &[Stream]) -> Vec<String> {
        let replica = |component: &Component| {
            let stage = |(name, _): &(&str, _)| Stage {
                name: (*name).to_owned(),
                partitions: partitions_of(name, 4),
                lagging_partitions: if *name == "matcher" { lagging } else { 0 },
                lag_ms: 12_300,
                lag_messages: 70,
                ..Stage::default()
            };
            let stages = component.stages.iter().map(stage).collect();
            Replica { component: component.name.to_owned(), stages, ..Replica::default() }
        };
        let replicas = &Vec::from_iter(components::ALL.iter().map(replica));
        let facts = Facts {
            replicas,
            partitions: 4,
            full_streams: full_streams.iter().map(|stream| (*stream, 0.9)).collect(),
            ..Facts::default()
        };
        let all = facts.diagnoses(facts.derive_problems());
        all.iter().map(|it| format!("{} {}", it.component, it.text)).collect()
    }

    #[test]
    fn a_lagging_component_is_listed_before_the_components_that_it_blocks() {
        assert_eq!(diagnosed(0, &[]), [""; 0]);
        let expected = [
            "matcher is 12 s behind in 3 of the 4 partitions of `matcher`, with 70 messages \
             waiting: it needs more replicas, or more CPU",
            "matcher has the stream `events` 90% full: mend its reader, or raise its limit",
            "semantic is held up by matcher, whose stream `events` is full",
        ];
        assert_eq!(diagnosed(3, &[streams::EVENTS]), expected);
        assert!(diagnosed(1, &[])[0].ends_with("one entity or rule may have most of the load"));
    }

    #[test]
    fn a_stage_blocked_by_a_full_stream_gets_no_advice_to_add_replicas() {
        let diagnosed = diagnosed(3, &[streams::MATCHES]);
        let matcher = Vec::from_iter(diagnosed.iter().filter(|line| line.starts_with("matcher")));
        assert_eq!(matcher, ["matcher is held up by alarm-sink, whose stream `matches` is full"]);
    }
}
