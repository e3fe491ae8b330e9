//! Says which components are behind, and why.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use portent_bus::persist;
use portent_proto::console::v1::{Diagnosis, ListReplicasResponse};
use portent_proto::control::v1::{LimitedRule, Timeliness};
use portent_proto::status::v1::{Replica, Stage};
use portent_runtime::components::{self, Component, partitions_of};
use portent_runtime::streams::{self, Stream};
use tonic::Status;

use super::timeliness;
use crate::api::Console;
use crate::changes::{limited_rules, reports};
use crate::status::patiently;

/// Below this, a stream holds only as much as it likes to keep of what has been processed.
const FULL: f64 = 0.85;

const MATCHER: &str = "matcher";

#[derive(Default)]
struct Facts<'a> {
    replicas: &'a [Replica],
    partitions: u32,
    full_streams: Vec<Stream>,
    open_jobs: usize,
    limited_rules: Vec<LimitedRule>,
    timeliness: Option<Timeliness>,
}

pub(super) async fn diagnose(
    console: &Console,
    replicas: Vec<Replica>,
) -> Result<ListReplicasResponse, Status> {
    let Console { platform, open_jobs, .. } = console;
    let fills = streams::ALL.into_iter().filter(Stream::pushes_back).map(async |stream| {
        let usage = persist(|| platform.bus().usage(stream.name)).await?;
        Ok((usage.bytes as f64 > FULL * usage.max_bytes as f64).then_some(stream))
    });
    let reports = patiently(reports(platform)).await?;
    let facts = Facts {
        replicas: &replicas,
        partitions: platform.partitions(),
        full_streams: patiently(try_join_all(fills)).await?.into_iter().flatten().collect(),
        open_jobs: open_jobs.count(),
        limited_rules: limited_rules(&reports),
        timeliness: timeliness::of_all(&reports),
    };
    let (diagnoses, Facts { partitions, timeliness, .. }) = (facts.diagnoses(), facts);
    let notes = timeliness.iter().flat_map(timeliness::notes);
    let notes = notes.map(|text| Diagnosis { component: MATCHER.to_owned(), text }).collect();
    Ok(ListReplicasResponse { replicas, partitions, diagnoses, timeliness, notes })
}

fn reads(component: &Component, stream: Stream) -> bool {
    component.stages.iter().any(|(_, input)| input.name == stream.name)
}

impl Facts<'_> {
    /// A component holds up those before it, so the last comes first.
    fn diagnoses(&self) -> Vec<Diagnosis> {
        let of_component = |component: &'static Component| {
            let diagnosis = |text| Diagnosis { component: component.name.to_owned(), text };
            self.findings(component).into_iter().map(diagnosis)
        };
        components::ALL.iter().rev().flat_map(of_component).collect()
    }

    fn findings(&self, component: &Component) -> Vec<String> {
        let own = Vec::from_iter(self.replicas.iter().filter(|it| it.component == component.name));
        if own.is_empty() {
            return match (component.name, self.open_jobs) {
                ("optimizer", 0) => Vec::new(),
                ("optimizer", _) => vec!["is not running, and a job waits for it".to_owned()],
                _ => vec!["is not running".to_owned()],
            };
        }
        let failures = own.iter().flat_map(|replica| &replica.failures);
        let failures = failures.map(|failure| format!("is not ready: {failure}"));
        let troubles = own.iter().flat_map(|replica| replica.troubles.clone());
        let mut findings = Vec::from_iter(BTreeSet::from_iter(failures.chain(troubles)));

        // The console writes little, and waits only with a change.
        let blocks = |stream: &&Stream| {
            component.waits_for(**stream)
                && !reads(component, **stream)
                && component.name != "console"
        };
        if let Some(&full) = self.full_streams.iter().find(blocks) {
            let reader = components::ALL.iter().find(|other| reads(other, full));
            let (stream, reader) = (full.name, reader.map_or("", |reader| reader.name));
            findings.push(format!("is held up by {reader}, whose stream `{stream}` is full"));
        } else {
            findings.extend(
                component.stages.iter().filter_map(|(stage, _)| self.of_stage(stage, &own)),
            );
        }
        if component.name == MATCHER {
            let suspension = |LimitedRule { rule_set, rule, suspensions, .. }: &LimitedRule| {
                let reason = &suspensions.first()?.reason;
                Some(format!("has suspended `{rule}` of `{rule_set}`: {reason}"))
            };
            findings.extend(self.limited_rules.iter().filter_map(suspension));
            findings.extend(self.timeliness.iter().flat_map(timeliness::problems));
        }
        findings
    }

    fn of_stage(&self, name: &str, replicas: &[&Replica]) -> Option<String> {
        // A replica's first report has no stages.
        if replicas.iter().all(|replica| replica.stages.is_empty()) {
            return None;
        }
        let stages = replicas.iter().flat_map(|it| &it.stages).filter(|stage| stage.name == name);
        let sum = |part: fn(&Stage) -> u64| stages.clone().map(part).sum::<u64>();
        let (all, held) =
            (u64::from(partitions_of(name, self.partitions)), sum(|it| it.partitions.into()));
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

    /// One replica of each component, in which these partitions of the matcher's four lag.
    fn told(lagging: u32, full_streams: &[Stream]) -> Vec<String> {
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
            full_streams: full_streams.into(),
            ..Facts::default()
        };
        facts.diagnoses().iter().map(|it| format!("{} {}", it.component, it.text)).collect()
    }

    #[test]
    fn a_cause_comes_before_what_it_holds_up() {
        assert_eq!(told(0, &[]), [""; 0]);
        let expected = [
            "matcher is 12 s behind in 3 of the 4 partitions of `matcher`, with 70 messages \
             waiting: it needs more replicas, or more CPU",
            "semantic is held up by matcher, whose stream `events` is full",
        ];
        assert_eq!(told(3, &[streams::EVENTS]), expected);
        assert!(told(1, &[])[0].ends_with("one entity or rule may have most of the load"));
    }

    #[test]
    fn a_stage_that_waits_for_room_is_not_told_to_grow() {
        let told = told(3, &[streams::MATCHES]);
        let matcher = Vec::from_iter(told.iter().filter(|line| line.starts_with("matcher")));
        assert_eq!(matcher, ["matcher is held up by alarm-sink, whose stream `matches` is full"]);
    }
}
