//! Finds the key, if there is one, for whose values a rule's state is independent.

use portent_event::EventType;
use portent_plan::{
    AccumulatorSpec, ExpiryPolicy, Expr, Input, MatchSpec, Node, Op, OutputClause, OutputInterval,
    OutputMode, Pattern, Placement, Recognize, WindowSpec,
};

use super::context::{Context, Member};
use super::scope::{Scope, TagField};
use super::wording::results_mut;
use super::{Check, Draft};

/// Why a rule's state cannot be divided.
type Shared = &'static str;

impl Scope<'_, '_> {
    /// For a store, or a rule that works one: it has the keys of its context, and no others.
    pub(super) fn place_store(&self, draft: &mut Draft) {
        note_restarts(draft);
        let found = self
            .context
            .map_or(Err("it holds rows for every entity"), |context| in_context(context, draft));
        draft.placement = found.map_or_else(Placement::Shared, Placement::PerKey);
    }

    pub(super) fn place_state(&self, draft: &mut Draft) -> Check<()> {
        note_restarts(draft);
        let has_state = draft.stage.has_state() || draft.output.has_state();
        let stateless = matches!(draft.source, MatchSpec::Stream) && !has_state;
        let found = match (self.context, &mut draft.source) {
            (Some(context), _) => {
                let is_unkeyed = draft.inputs.iter().all(|input| input.key.is_none());
                if is_unkeyed && !draft.inputs.is_empty() && context.lifetimes.is_none() {
                    let message =
                        format!("this rule reads no type that `{}` partitions", context.name);
                    let help =
                        "add its type to the context, as in `partition by a from A, a from B`";
                    return self.fail("unknown-context", self.statement.keyword, message, help);
                }
                in_context(context, draft)
            }
            (None, MatchSpec::Join(_)) => Err("it reads rows that are held for every entity"),
            (None, _) if stateless => return Ok(()),
            (None, MatchSpec::Pattern(_) | MatchSpec::Recognize(_)) if has_state => {
                Err("it has a window, an aggregate or an output rate over all matches")
            }
            (None, MatchSpec::Recognize(recognize)) => {
                self.partition_key(recognize, &mut draft.inputs[0])
            }
            (None, MatchSpec::Pattern(pattern)) => self.pattern_key(pattern, &mut draft.inputs),
            (None, _) => self.stream_key(draft).map(|key| {
                let fields = self.fields(draft.inputs[0].ty);
                let names = key.iter().map(|&slot| fields[slot].name.clone()).collect();
                draft.inputs[0].key = Some(key);
                names
            }),
        };
        draft.placement = found.map_or_else(Placement::Shared, Placement::PerKey);
        match (&draft.placement, &mut draft.source) {
            (Placement::PerKey(_), MatchSpec::Stream) => factor_out_key(draft),
            (Placement::PerKey(_), MatchSpec::Recognize(recognize)) => {
                measure_key(recognize, &draft.inputs[0])
            }
            _ => {}
        }
        Ok(())
    }

    fn partition_key(
        &self,
        recognize: &mut Recognize,
        input: &mut Input,
    ) -> Result<Vec<String>, Shared> {
        if recognize.length.is_some() {
            return Err("every entity shares its window");
        }
        let key = Vec::from_iter(recognize.partition.iter().filter_map(Expr::as_field));
        recognize.partition.retain(|part| part.as_field().is_none());
        let names =
            Vec::from_iter(key.iter().map(|&slot| self.fields(input.ty)[slot].name.clone()));
        input.key = Some(key);
        if names.is_empty() { Err("it is not partitioned by a field") } else { Ok(names) }
    }

    fn entity_slot(&self, ty: EventType) -> Option<usize> {
        self.checker.schemas[ty].slot(self.checker.options.key_field.as_ref()?)
    }

    /// The fields that every stateful part of the rule already keeps apart.
    fn stream_key(
        &self,
        Draft { stage, output, inputs, .. }: &Draft,
    ) -> Result<Vec<usize>, Shared> {
        let mut separators: Vec<&[Expr]> = Vec::new();
        let is_by_group = |it: &OutputClause| {
            stage.grouped && it.has_mode(OutputMode::First) && it.after.is_none() && !it.arranges()
        };
        if !output.clause.as_ref().is_none_or(is_by_group) {
            return Err("it delivers every entity's results together");
        } else if !stage.priors.is_empty() {
            return Err("`prior` looks at every entity's events");
        }
        if stage.grouped && stage.rollup_levels.is_empty() {
            separators.push(&stage.group_by);
        } else if !stage.accumulators.is_empty() || !stage.rollup_levels.is_empty() {
            return Err("it aggregates over every entity");
        }
        if stage.windows.group_by.is_empty() {
            let lanes = stage.accumulators.iter().flat_map(AccumulatorSpec::exprs);
            if output.results().chain(&stage.filter).chain(lanes).any(Expr::looks_back) {
                return Err("`prev` looks at every entity's events");
            }
            if stage.windows.batch().is_some() {
                return Err("every entity shares its batches");
            }
            for limit in stage.windows.policies() {
                match limit {
                    ExpiryPolicy::Time(_) => {}
                    ExpiryPolicy::Unique(keys) | ExpiryPolicy::FirstUnique(keys) => {
                        separators.push(keys)
                    }
                    _ => return Err("every entity shares its window"),
                }
            }
        } else {
            separators.push(&stage.windows.group_by);
        }
        let Some(first) = separators.first() else {
            return self.entity_slot(inputs[0].ty).map(|slot| vec![slot]).ok_or("it names no key");
        };
        let common = first.iter().filter(|key| separators.iter().all(|keys| keys.contains(key)));
        let key: Vec<usize> = common.filter_map(Expr::as_field).collect();
        if key.is_empty() { Err("its windows and groups have no field in common") } else { Ok(key) }
    }

    /// Keys the inputs if in each branch, `every a=A -> …`, all later steps equal one field of `a`.
    fn pattern_key(
        &self,
        pattern: &mut Pattern,
        inputs: &mut [Input],
    ) -> Result<Vec<String>, Shared> {
        let mut keys = Vec::new();
        for branch in pattern.branches() {
            let (first, _) = pattern
                .opened_by_every(branch)
                .filter(|_| pattern.restarts)
                .ok_or("one entity's events can start or end another's attempts")?;
            let atoms = pattern.atoms_under(branch);
            let ty = inputs[first].ty;
            let others = if atoms.len() > 1 { 0..self.fields(ty).len() } else { 0..0 };
            let found = self
                .entity_slot(ty)
                .into_iter()
                .chain(others)
                .find_map(|field| self.follow_key(pattern, &atoms, field));
            keys.extend(
                atoms
                    .into_iter()
                    .zip(found.ok_or("its steps are not all tied to one field of the first")?),
            );
        }
        for &(atom, field) in &keys {
            inputs[atom].key = Some(vec![field]);
            // The equality stays among the conditions, since a null key equals nothing.
            let is_key = |slot| {
                let held = self.held_in(slot);
                keys.iter()
                    .any(|&(atom, field)| held.is_some_and(|held| self.holds(held, atom, field)))
            };
            let own = pattern.atoms[atom]
                .correlation
                .iter()
                .position(|(slot, value)| *slot == field && bound_slot(value).is_some_and(is_key));
            if let Some(position) = own {
                pattern.atoms[atom].correlation.remove(position);
            }
        }
        let (first, field) = keys[0];
        Ok(vec![self.fields(inputs[first].ty)[field].name.clone()])
    }

    /// For each atom, its field that must equal `field` of the first.
    fn follow_key(&self, pattern: &Pattern, atoms: &[usize], field: usize) -> Option<Vec<usize>> {
        let steps = atoms.iter().fold(0, |set: u64, atom| set | 1 << atom);
        let mut fields = vec![field];
        for atom in &atoms[1..] {
            let is_key = |held: TagField| {
                (self.tags[held.tag].steps & steps).count_ones() == 1
                    && atoms
                        .iter()
                        .zip(&fields)
                        .any(|(&atom, &field)| self.holds(held, atom, field))
            };
            let tied = pattern.atoms[*atom].correlation.iter().find(|(_, value)| {
                bound_slot(value).and_then(|slot| self.held_in(slot)).is_some_and(is_key)
            });
            fields.push(tied?.0);
        }
        Some(fields)
    }

    fn holds(&self, held: TagField, atom: usize, field: usize) -> bool {
        !held.listed && held.field == Some(field) && self.tags[held.tag].steps & 1 << atom != 0
    }
}

fn note_restarts(draft: &mut Draft) {
    if let MatchSpec::Pattern(pattern) = &mut draft.source {
        pattern.restarts = restarts(pattern);
    }
}

fn in_context(context: &Context, draft: &mut Draft) -> Result<Vec<String>, Shared> {
    if context.lifetimes.is_some() {
        draft.inputs.iter_mut().for_each(|input| input.key = None);
        return Err("its context's partitions begin and end in one place");
    } else if needs_every_key(draft) {
        let opener = |it: &Member| Input::new(it.ty, it.filter.clone(), Some(it.key.clone()));
        draft.inputs.extend(context.members.iter().map(opener));
    }
    Ok(context.key_names.clone())
}

/// Has a measure that is always a part of the key read it from there.
fn measure_key(Recognize { measures, captures, automaton, .. }: &mut Recognize, input: &Input) {
    for measure in measures {
        let capture = captures.iter().find(|it| measure.op == Op::Field(it.slot) && !it.is_list);
        let capture = capture.filter(|it| automaton.always_takes(it.variable));
        if let Some(part) = capture
            .and_then(|it| input.key.iter().flatten().position(|slot| it.field == Some(*slot)))
        {
            measure.op = Op::Key(part);
        }
    }
}

fn bound_slot(value: &Expr) -> Option<usize> {
    if let Op::Bound(slot) = value.op { Some(slot) } else { None }
}

/// Whether a branch is `every atom` or `every atom -> …`, and so never changes but for its attempts.
fn restarts_branch(pattern: &Pattern, branch: usize) -> bool {
    let head = match &pattern.nodes[branch] {
        Node::FollowedBy(children) => children[0],
        _ => branch,
    };
    matches!(pattern.nodes[head], Node::Every { child, distinct: None } if matches!(pattern.nodes[child], Node::Atom(_)))
}

fn restarts(pattern: &Pattern) -> bool {
    pattern.branches().into_iter().all(|branch| restarts_branch(pattern, branch))
}

/// Whether something can happen to a key of the context before any of the rule's own filters has
/// matched an event with that key.
fn needs_every_key(draft: &Draft) -> bool {
    let timed =
        |node: &Node| matches!(node, Node::Interval(_) | Node::Within { .. } | Node::Not(_));
    let after = draft.output.clause.as_ref().and_then(|delivery| delivery.after);
    draft.stage.windows.start_a_clock()
        || matches!(after, Some(OutputInterval::Time(_)))
        || draft.inputs.iter().any(|input| input.key.is_none() && input.opens)
        || matches!(&draft.source, MatchSpec::Pattern(p) if !p.restarts && p.nodes.iter().any(timed))
}

/// Within one key's state the key is a constant, so nothing need group by it or store it.
fn factor_out_key(Draft { inputs, stage, output, wording, .. }: &mut Draft) {
    let key = inputs[0].key.as_deref().unwrap_or_default();
    let part = |expr: &Expr| key.iter().position(|slot| expr.op == Op::Field(*slot));
    let WindowSpec { windows, group_by, rollup_levels: levels, .. } = stage;
    windows.group_by.retain(|expr| part(expr).is_none());
    if levels.is_empty() {
        group_by.retain(|expr| part(expr).is_none());
    }
    for limit in windows.buffers.iter_mut().flat_map(|pane| &mut pane.policies) {
        if matches!(limit, ExpiryPolicy::Unique(keys) if keys.iter().all(|expr| part(expr).is_some()))
        {
            *limit = ExpiryPolicy::Length(1);
        }
    }
    let own_key = &mut |expr: &Expr| Some(Expr::leaf(Op::Key(part(expr)?), expr.ty.clone()));
    results_mut(output, wording).for_each(|expr| expr.replace(own_key));
}
