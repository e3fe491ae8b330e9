//! Repartitions the state that both matcher stages have: the rules' state for each key, and their
//! alarm conditions.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use portent_alarm::FleetConditions;
use portent_event::Value;
use portent_plan::{Program, Rule, RuleGroup, Site};
use portent_proto::state::v1::{Deployment, RuleSetState};
use portent_proto::{AlarmDetail, shard_of_detail, text_of};
use portent_runtime::streams::partition_of;

use crate::compiled::CompiledSet;
use crate::encoding::encode;
use crate::entity_clock::ClockMoves;
use crate::runner::new_engine;

/// The names of the group's rules for which one alarm may get matches from several partitions. That
/// happens when the key that divides the group among partitions is not part of what identifies the
/// rule's alarms.
fn scattered_rules<'p>(group: &RuleGroup, program: &'p Program) -> BTreeSet<&'p str> {
    let is_scattered = |(rule, (number, _)): &(&Rule, &(usize, String))| {
        let choice = group.key_choices.get(number).copied();
        let tells_apart = |column: &usize| rule.alarm.iter().any(|it| it.is_identified_by(*column));
        let mut named = (0..rule.output.columns.len()).filter(tells_apart);
        matches!(group.site, Site::Keyed(_)) && named.all(|it| rule.key_choice_of(it) != choice)
    };
    program.rules().iter().zip(&group.rules).filter(is_scattered).map(|(it, _)| &*it.name).collect()
}

/// Builds the saved rule state of each new partition. `old` has each old partition's saved rule
/// state, and where its entity clocks have moved.
pub(super) fn deployments(
    old: &[(Deployment, ClockMoves)],
    partitions: u32,
) -> anyhow::Result<Vec<Deployment>> {
    let (first, _) = old.first().context("there is no state")?;
    ensure!(
        old.iter().all(|(deployment, _)| deployment.change == first.change),
        "its partitions run different versions of the rules; start the services, and try again"
    );
    let now_ms = old.iter().filter_map(|(deployment, _)| deployment.now_ms).max();
    let Deployment { change, blobs_bytes, .. } = *first;
    let blank = Deployment { change, now_ms, blobs_bytes, ..Deployment::default() };
    let mut targets = vec![blank; partitions as usize];
    for (index, set) in first.sets.iter().enumerate() {
        let (engines, alarms, output_debts, openers, throttles) = Default::default();
        let blank =
            RuleSetState { engines, alarms, output_debts, openers, throttles, ..set.clone() };
        let mut sets = vec![blank; targets.len()];
        let compiled = CompiledSet::get_or_compile(set.rule_set.clone().unwrap_or_default())?;
        for (group, program) in &compiled.groups {
            let saved =
                old.iter().map(|(own, moves)| (own.sets[index].engines.get(&group.name), moves));
            let mut saved = saved.filter_map(|(engine, moves)| Some((engine?, moves))).peekable();
            let Some((only, _)) = saved.peek() else { continue };
            let home = partition_of(&compiled.definition.name, partitions) as usize;
            let fleets = old.iter().filter_map(|(own, _)| own.sets[index].alarms.get(&group.name));
            let mut fleets: Vec<FleetConditions<AlarmDetail>> =
                fleets.map(|saved| postcard::from_bytes(saved)).collect::<Result<_, _>>()?;
            // If the old number of partitions is a multiple of the new, the keys of each old
            // partition stay together, so no alarm's series is split.
            let mut scattered = scattered_rules(group, program);
            scattered.retain(|_| !old.len().is_multiple_of(targets.len()));
            for fleet in &mut fleets {
                fleet.edit_all(&mut |_, _| {}, |conditions, _| {
                    conditions.forget_split_series(|rule| scattered.contains(rule));
                    // Drop the conditions that do not record their shard (the text whose hash
                    // chooses a partition), since their new partition is unknown. The alarm sink
                    // closes their alarms.
                    conditions.split_off(|_, detail| {
                        group.site != Site::Entity
                            && detail.is_some_and(|it| shard_of_detail(it).is_empty())
                    });
                });
            }
            let target_of = |entity: &str, detail: Option<&AlarmDetail>| match (&group.site, detail)
            {
                (Site::Single, _) => home,
                (_, Some(detail)) => partition_of(&shard_of_detail(detail), partitions) as usize,
                (_, None) => partition_of(entity, partitions) as usize,
            };
            let fleets = FleetConditions::repartition(fleets, targets.len(), target_of);
            for (set, fleet) in sets.iter_mut().zip(fleets) {
                set.alarms.insert(group.name.clone(), encode(&fleet).into());
            }
            if group.site == Site::Single {
                sets[home].engines.insert(group.name.clone(), (*only).clone());
                continue;
            }
            let target_of = |rule: usize, key: &[Value]| {
                let part = group.key_choices[&group.rules[rule].0];
                partition_of(&text_of(&key[part]), partitions) as usize
            };
            let mut engines = sets
                .iter()
                .map(|_| new_engine(program, None, None))
                .collect::<Result<Vec<_>, _>>()?;
            for (saved, moves) in saved {
                let old = new_engine(program, Some(saved), None)?;
                ensure!(
                    old.lost_rules().is_empty(),
                    "some rules' state is from a release that compiled them differently; start the services, and try again"
                );
                old.redistribute(&mut engines, &target_of, moves);
            }
            for (set, engine) in sets.iter_mut().zip(engines) {
                set.engines.insert(group.name.clone(), engine.checkpoint(program).into());
            }
        }
        targets.iter_mut().zip(sets).for_each(|(target, set)| target.sets.push(set));
    }
    Ok(targets)
}
