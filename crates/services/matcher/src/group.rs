//! A rule group in one partition, which either runs its rules, forwards events to the partitions
//! that do, or has no part in it.

use std::collections::BTreeSet;
use std::sync::Arc;

use portent_engine::{Carryover, Prefilter, RuleUsage};
use portent_event::{Event, Schema, Shape, Timestamp};
use portent_plan::{Program, Site};
use portent_proto::state::v1::RuleSetState;
use portent_proto::text_of;
use portent_runtime::streams::{LOCAL_MATCHER, partition_of};

use crate::compiled::GroupSpec;
use crate::encoding::encode;
use crate::partition_id::PartitionId;
use crate::reporter::Reporter;
use crate::rule_result::ForecastRule;
use crate::runner::Runner;

/// One group of a set's rules, in one partition.
pub(crate) struct DeployedGroup {
    pub(crate) name: String,
    pub(crate) program: Arc<Program>,
    role: GroupRole,
}

enum GroupRole {
    Runs(Box<Runner>),
    Forwards(GroupRouter),
    /// The group runs in another stage or partition, and this one sends it nothing.
    Elsewhere,
}

/// Decides which events a group needs, and which partition of the shared stage gets each.
pub(crate) struct GroupRouter {
    /// Drops the events that none of the group's rules would react to.
    prefilter: Prefilter,
    /// How the group is placed: spread over partitions by a key, or in a single one.
    site: Site,
    /// By event type, the shape (type name and field names) in which its events are forwarded.
    shapes: Vec<Arc<Shape>>,
    /// The partition that gets the events of types that have no routing key.
    home: u32,
    partitions: u32,
}

impl DeployedGroup {
    pub(crate) fn new(
        spec: &GroupSpec,
        partition_id: PartitionId,
        saved: &RuleSetState,
        carryover: Option<&Carryover>,
    ) -> anyhow::Result<Self> {
        let GroupSpec { set, plan, program, .. } = *spec;
        let PartitionId { stage, partition, partitions } = partition_id;
        let single_home = partition_of(&set.name, partitions);
        let role = match (&plan.site, stage == LOCAL_MATCHER) {
            (Site::Entity, false) => GroupRole::Elsewhere,
            (Site::Single, false) if partition != single_home => GroupRole::Elsewhere,
            (Site::Keyed(_) | Site::Single, true) => {
                let shape = |(_, schema): (_, &Schema)| {
                    Shape::new(&schema.name, schema.fields.iter().map(|field| &field.name))
                };
                let shapes = program.schemas().iter().map(shape).collect();
                let home = if plan.site == Site::Single { single_home } else { partition };
                let (prefilter, site) = (Prefilter::new(program), plan.site.clone());
                GroupRole::Forwards(GroupRouter { prefilter, site, shapes, home, partitions })
            }
            _ => GroupRole::Runs(Box::new(Runner::new(spec, partitions, saved, carryover)?)),
        };
        Ok(Self { name: plan.name.clone(), program: program.clone(), role })
    }

    /// The runner, which owns the group's engine. `None` unless the rules run in this partition.
    #[inline]
    pub(crate) fn runner(&self) -> Option<&Runner> {
        if let GroupRole::Runs(runner) = &self.role { Some(runner) } else { None }
    }

    #[inline]
    pub(crate) fn runner_mut(&mut self) -> Option<&mut Runner> {
        if let GroupRole::Runs(runner) = &mut self.role { Some(runner) } else { None }
    }

    /// Each rule's name, and what it has used of its budget. Empty unless the rules run here.
    pub(crate) fn budget_usage(&self) -> impl Iterator<Item = (&str, RuleUsage)> {
        let rules = self.program.rules().iter().enumerate();
        rules.filter_map(|(number, rule)| Some((&*rule.name, self.runner()?.engine.usage(number))))
    }

    /// The router. `None` unless this partition forwards events to the group.
    pub(crate) fn router(&self) -> Option<&GroupRouter> {
        if let GroupRole::Forwards(router) = &self.role { Some(router) } else { None }
    }

    /// The partition of the shared stage to forward an event to, and the shape to send it in.
    /// `None` if the group does not need the event from this partition.
    #[inline]
    pub(crate) fn route(&mut self, event: Event, now: Timestamp) -> Option<(u32, Arc<Shape>)> {
        let GroupRole::Forwards(router) = &mut self.role else { return None };
        router.prefilter.passes(event, now).then(|| {
            let slot =
                if let Site::Keyed(slots) = &router.site { slots.get(&event.ty) } else { None };
            let keyed =
                slot.map(|slot| partition_of(&text_of(&event.values[*slot]), router.partitions));
            (keyed.unwrap_or(router.home), router.shapes[event.ty.index()].clone())
        })
    }

    /// Whether the group's rules read any of these event types.
    pub(crate) fn reads_any(&self, types: &BTreeSet<String>) -> bool {
        let mut inputs = self.program.rules().iter().flat_map(|rule| &rule.inputs);
        inputs.any(|input| types.contains(&*self.program.schemas()[input.ty].name))
    }

    /// The converter of the engine's output. `None` unless the rules run in this partition.
    pub(crate) fn reporter(&self) -> Option<&Reporter> {
        self.runner().map(|runner| &runner.reporter)
    }

    /// The names of the group's rules that raise alarms. Empty unless the rules run here.
    pub(crate) fn alarm_rules(&self) -> impl Iterator<Item = &str> {
        self.reporter().into_iter().flat_map(Reporter::alarm_rules)
    }

    /// The group's forecast rules. Empty unless the rules run here.
    pub(crate) fn forecast_rules(&self) -> impl Iterator<Item = &Arc<ForecastRule>> {
        self.reporter().into_iter().flat_map(Reporter::forecast_rules)
    }

    pub(crate) fn save_into(&self, saved: &mut RuleSetState) {
        if let Some(Runner { engine, alarms, budget, throttle, .. }) = self.runner() {
            saved.engines.insert(self.name.clone(), engine.checkpoint(&self.program).into());
            saved.alarms.insert(self.name.clone(), encode(alarms).into());
            saved.throttles.insert(self.name.clone(), encode(throttle).into());
            let named = |(rule, debt)| (self.program.rule_name(rule).to_owned(), debt as u64);
            saved.output_debts.extend(budget.debts().map(named));
            for (rule, openers) in engine.save_openers() {
                saved.openers.insert(self.program.rule_name(rule).to_owned(), openers.into());
            }
        }
    }
}

impl GroupRouter {
    /// The partitions of the shared stage to which this router may forward events. Each of them
    /// waits for this partition's watermark.
    pub(crate) fn targets(&self) -> std::ops::Range<u32> {
        if self.site == Site::Single { self.home..self.home + 1 } else { 0..self.partitions }
    }
}
