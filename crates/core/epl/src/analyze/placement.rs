//! Decides a rule's *placement*: whether its state can be divided by a key, and by which fields.
//!
//! In a pattern, an *atom* is one step's event filter, and a *branch* is one operand of a top-level
//! `or`, or else the whole pattern.

use portent_event::EventType;
use portent_plan::{
    AccumulatorSpec, Automaton, DataWindows, ExpiryPolicy, Expr, Input, MatchSpec, Node, Op,
    OutputClause, OutputInterval, OutputMode, Pattern, Placement, Recognize, Rule, WindowSpec,
};

use crate::analyze::build::step_set;
use crate::analyze::expr::source_text::results_mut;
use crate::analyze::scope::{RowLayout, TagField};
use crate::analyze::source::automaton::reaches;
use crate::analyze::symbols::{Context, KeyedType};
use crate::analyze::{Check, RulePlanner, StatementContext};

/// Decides the placement of a rule whose row layout is complete.
pub(crate) struct Placer<'c, 'a> {
    cx: StatementContext<'c, 'a>,
    row: &'c RowLayout<'a>,
}

/// Why a rule's state cannot be divided by a key, in words for users.
type NoKeyReason = &'static str;

/// The names of the key fields that divide a rule's state, or the reason why it has no key.
type KeyNames = Result<Vec<String>, NoKeyReason>;

impl RulePlanner<'_, '_> {
    pub(crate) fn placer(&self) -> Placer<'_, '_> {
        Placer { cx: self.cx, row: self.row() }
    }
}

impl Placer<'_, '_> {
    /// Decides the placement of a rule that holds or maintains a store. Such a rule is divided only
    /// by the key of its context, if it has one.
    pub(crate) fn place_store(&self, draft: &mut Rule) {
        note_restarts(draft);
        let found = self.cx.context.map(|context| key_in_context(context, draft));
        let found = found.unwrap_or(Err("it holds rows for every entity"));
        draft.placement = found.map_or_else(Placement::Shared, Placement::PerKey);
    }

    /// Decides a rule's placement. If it has a key, simplifies the rule to make use of that.
    pub(crate) fn place_state(&self, draft: &mut Rule) -> Check<()> {
        note_restarts(draft);
        let has_state = draft.windowing.has_state() || draft.output.has_state();
        let stateless = matches!(draft.matching, MatchSpec::Stream) && !has_state;
        let found = match (self.cx.context, &mut draft.matching) {
            (Some(context), _) => {
                let is_unkeyed = draft.inputs.iter().all(|input| input.key.is_none());
                if is_unkeyed && !draft.inputs.is_empty() && context.dynamic.is_none() {
                    let message =
                        format!("this rule reads no type that `{}` partitions", context.name);
                    let help =
                        "add its type to the context, as in `partition by a from A, a from B`";
                    let span = self.cx.statement.keyword;
                    return self.cx.fail("unknown-context", span, message, help);
                }
                key_in_context(context, draft)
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
            (None, _) => self.stream_key(draft).map(|key| self.set_key(&mut draft.inputs[0], key)),
        };
        draft.placement = found.map_or_else(Placement::Shared, Placement::PerKey);
        match (&draft.placement, &mut draft.matching) {
            (Placement::PerKey(_), MatchSpec::Stream) => factor_out_key(draft),
            (Placement::PerKey(_), MatchSpec::Recognize(recognize)) => {
                read_measures_from_key(recognize, &draft.inputs[0])
            }
            _ => {}
        }
        Ok(())
    }

    /// Sets the slots of an input's key, and returns the names of those fields.
    fn set_key(&self, input: &mut Input, key: Vec<usize>) -> Vec<String> {
        let fields = self.cx.fields(input.ty);
        input.key.insert(key).iter().map(|&slot| fields[slot].name.clone()).collect()
    }

    /// Moves the plain fields of a `match_recognize`'s `partition by` into the input's key.
    fn partition_key(&self, recognize: &mut Recognize, input: &mut Input) -> KeyNames {
        if recognize.length.is_some() {
            return Err("every entity shares its window");
        }
        let key = Vec::from_iter(recognize.partition.iter().filter_map(Expr::as_field));
        recognize.partition.retain(|part| part.as_field().is_none());
        let names = self.set_key(input, key);
        if names.is_empty() { Err("it is not partitioned by a field") } else { Ok(names) }
    }

    /// The slot of the key field in a type. `None` if there is no key field, or the type lacks it.
    fn entity_slot(&self, ty: EventType) -> Option<usize> {
        self.cx.env.schemas[ty].slot(self.cx.env.options.key_field.as_ref()?)
    }

    /// Finds the key of a rule over one stream: the slots of the fields by which all of its windows
    /// and groups are already divided. A rule with no such division, and no state that entities
    /// share, is divided by entity, through [`Options::key_field`](crate::Options::key_field).
    fn stream_key(&self, draft: &Rule) -> Result<Vec<usize>, NoKeyReason> {
        let Rule { windowing, output, inputs, .. } = draft;
        let mut separators: Vec<&[Expr]> = Vec::new();
        let is_by_group = |it: &OutputClause| {
            let is_first_alone = it.has_mode(OutputMode::First) && it.after.is_none();
            windowing.grouped && is_first_alone && !it.sorts_or_trims()
        };
        if !output.clause.as_ref().is_none_or(is_by_group) {
            return Err("it delivers every entity's results together");
        } else if !windowing.priors.is_empty() {
            return Err("`prior` looks at every entity's events");
        }
        if windowing.grouped && windowing.rollup_levels.is_empty() {
            separators.push(&windowing.group_by);
        } else if !windowing.accumulators.is_empty() || !windowing.rollup_levels.is_empty() {
            return Err("it aggregates over every entity");
        }
        if windowing.windows.group_by.is_empty() {
            let accumulators = windowing.accumulators.iter().flat_map(AccumulatorSpec::exprs);
            if output
                .result_exprs()
                .chain(&windowing.filter)
                .chain(accumulators)
                .any(Expr::uses_prev)
            {
                return Err("`prev` looks at every entity's events");
            }
            if windowing.windows.batch().is_some() {
                return Err("every entity shares its batches");
            }
            for policy in windowing.windows.policies() {
                match policy {
                    ExpiryPolicy::Time(_) => {}
                    ExpiryPolicy::Unique(keys) | ExpiryPolicy::FirstUnique(keys) => {
                        separators.push(keys)
                    }
                    _ => return Err("every entity shares its window"),
                }
            }
        } else {
            separators.push(&windowing.windows.group_by);
        }
        let Some(first) = separators.first() else {
            return self.entity_slot(inputs[0].ty).map(|slot| vec![slot]).ok_or("it names no key");
        };
        let common = first.iter().filter(|key| separators.iter().all(|keys| keys.contains(key)));
        let key: Vec<usize> = common.filter_map(Expr::as_field).collect();
        if key.is_empty() { Err("its windows and groups have no field in common") } else { Ok(key) }
    }

    /// Finds a pattern's key, and sets it on each input. Each branch must be `every a=A -> …`, with
    /// all later steps tied by equality to one field of `a`.
    fn pattern_key(&self, pattern: &mut Pattern, inputs: &mut [Input]) -> KeyNames {
        let mut keys = Vec::new();
        for branch in pattern.branches() {
            let (first, _) = pattern
                .opened_by_every(branch)
                .filter(|_| pattern.restarts)
                .ok_or("one entity's events can start or end another's attempts")?;
            let atoms = pattern.atoms_under(branch);
            let ty = inputs[first].ty;
            let others = if atoms.len() > 1 { 0..self.cx.fields(ty).len() } else { 0..0 };
            let mut candidates = self.entity_slot(ty).into_iter().chain(others);
            let found = candidates.find_map(|field| self.follow_key(pattern, &atoms, field));
            let fields = found.ok_or("its steps are not all tied to one field of the first")?;
            keys.extend(atoms.into_iter().zip(fields));
        }
        for &(atom, field) in &keys {
            inputs[atom].key = Some(vec![field]);
            // Dividing the state by key already guarantees an equality such as `k = a.k`, so drop
            // it from the atom's index of attempts. The equality is still tested, since a null key
            // must match nothing.
            let is_key = |slot| {
                let tagged = self.row.field_in(slot);
                keys.iter().any(|&(atom, field)| {
                    tagged.is_some_and(|tagged| self.is_field_of(tagged, atom, field))
                })
            };
            let is_implied = |(slot, value): &(usize, Expr)| {
                *slot == field && bound_slot(value).is_some_and(is_key)
            };
            let correlation = &mut pattern.atoms[atom].correlation;
            if let Some(position) = correlation.iter().position(is_implied) {
                correlation.remove(position);
            }
        }
        let (first, field) = keys[0];
        Ok(vec![self.cx.fields(inputs[first].ty)[field].name.clone()])
    }

    /// Follows equalities from `field` of the first atom (a pattern's step). Returns, for each
    /// atom, the field that must equal it, directly or through other steps. `None` if some atom has
    /// no such field.
    fn follow_key(&self, pattern: &Pattern, atoms: &[usize], field: usize) -> Option<Vec<usize>> {
        let steps = step_set(atoms.iter().copied());
        let mut fields = vec![field];
        for atom in &atoms[1..] {
            let is_key = |tagged: TagField| {
                let mut earlier = atoms.iter().zip(&fields);
                (self.row.tags[tagged.tag].steps & steps).count_ones() == 1
                    && earlier.any(|(&atom, &field)| self.is_field_of(tagged, atom, field))
            };
            let tied = pattern.atoms[*atom].correlation.iter().find(|(_, value)| {
                bound_slot(value).and_then(|slot| self.row.field_in(slot)).is_some_and(is_key)
            });
            fields.push(tied?.0);
        }
        Some(fields)
    }

    /// Whether `tagged` refers to `field` of the single event that `atom` matches.
    fn is_field_of(&self, tagged: TagField, atom: usize, field: usize) -> bool {
        !tagged.listed
            && tagged.field == Some(field)
            && self.row.tags[tagged.tag].steps & 1 << atom != 0
    }
}

/// Sets [`Pattern::restarts`]: whether every branch of the rule's pattern begins with `every atom`.
fn note_restarts(draft: &mut Rule) {
    if let MatchSpec::Pattern(pattern) = &mut draft.matching {
        pattern.restarts = pattern.branches().into_iter().all(|it| begins_with_every(pattern, it));
    }
}

/// Returns the key of a rule in a context. If the rule [needs state for every
/// key](needs_every_key), also adds an input for each of the context's types, to create that state.
/// In a dynamic context, it clears the inputs' keys instead, and the rule has none.
fn key_in_context(context: &Context, draft: &mut Rule) -> KeyNames {
    if context.dynamic.is_some() {
        draft.inputs.iter_mut().for_each(|input| input.key = None);
        return Err("its context's partitions begin and end in one place");
    } else if needs_every_key(draft) {
        let opener = |it: &KeyedType| Input::new(it.ty, it.filter.clone(), Some(it.key.clone()));
        draft.inputs.extend(context.members.iter().map(opener));
    }
    Ok(context.key_names.clone())
}

/// In a `match_recognize`, rewrites each measure that always equals a part of the rule's key, so
/// that it reads the key instead of a matched row.
fn read_measures_from_key(
    Recognize { measures, captures, automaton, .. }: &mut Recognize,
    input: &Input,
) {
    for measure in measures {
        let capture = captures.iter().find(|it| measure.op == Op::Field(it.slot) && !it.is_list);
        let capture = capture.filter(|it| always_takes(automaton, it.variable));
        let field = capture.and_then(|it| it.field);
        if let Some(part) = input.key.iter().flatten().position(|slot| field == Some(*slot)) {
            measure.op = Op::Key(part);
        }
    }
}

/// The slot that an expression reads, if it is just a field of an earlier step.
fn bound_slot(value: &Expr) -> Option<usize> {
    if let Op::Bound(slot) = value.op { Some(slot) } else { None }
}

/// Whether a branch is `every atom` or `every atom -> …`, so that open attempts are its only state.
fn begins_with_every(pattern: &Pattern, branch: usize) -> bool {
    let head = match &pattern.nodes[branch] {
        Node::FollowedBy(children) => children[0],
        _ => branch,
    };
    matches!(pattern.nodes[head], Node::Every { child, distinct: None } if matches!(pattern.nodes[child], Node::Atom(_)))
}

/// Whether the rule needs state for a context's key even before any event with that key has passed
/// the rule's own filters, for instance to start a timer.
fn needs_every_key(draft: &Rule) -> bool {
    let timed =
        |node: &Node| matches!(node, Node::Interval(_) | Node::Within { .. } | Node::Not(_));
    let after = draft.output.clause.as_ref().and_then(|output_clause| output_clause.after);
    starts_timer(&draft.windowing.windows)
        || matches!(after, Some(OutputInterval::Time(_)))
        || draft.inputs.iter().any(|input| input.key.is_none() && input.creates_state)
        || matches!(&draft.matching, MatchSpec::Pattern(p) if !p.restarts && p.nodes.iter().any(timed))
}

/// Removes the key's fields from `group by` and the windows' keys, since they are constant within
/// one key's state. Rewrites the results to read those fields from the key.
fn factor_out_key(Rule { inputs, windowing, output, text, .. }: &mut Rule) {
    let key = inputs[0].key.as_deref().unwrap_or_default();
    let part = |expr: &Expr| key.iter().position(|slot| expr.op == Op::Field(*slot));
    let WindowSpec { windows, group_by, rollup_levels: levels, .. } = windowing;
    windows.group_by.retain(|expr| part(expr).is_none());
    if levels.is_empty() {
        group_by.retain(|expr| part(expr).is_none());
    }
    for policy in windows.buffers.iter_mut().flat_map(|buffer| &mut buffer.policies) {
        if matches!(policy, ExpiryPolicy::Unique(keys) if keys.iter().all(|expr| part(expr).is_some()))
        {
            *policy = ExpiryPolicy::Length(1);
        }
    }
    let own_key = &mut |expr: &Expr| Some(Expr::leaf(Op::Key(part(expr)?), expr.ty.clone()));
    results_mut(output, text).for_each(|expr| expr.replace(own_key));
}

/// Whether the windows start a timer when they are created, before any row arrives.
fn starts_timer(windows: &DataWindows) -> bool {
    windows.batch().is_some_and(|batch| batch.start_eager)
        || windows.policies().any(ExpiryPolicy::starts_timer)
}

/// Whether every match of a `match_recognize` has a row for this pattern variable.
fn always_takes(automaton: &Automaton, variable: usize) -> bool {
    !reaches(automaton, &automaton.starts, |it| it.is_final, |it| it.variable == variable)
}
