//! A bit-parallel NFA, for a `match_recognize` whose earliest match wins, and whose definitions
//! read only the row and `prev`.
//!
//! A *position* is one occurrence of a variable in the pattern, and a row *takes* a position if some
//! attempt matches the row there. All of a partition's attempts are then just one set of positions.
//! Where a match began, and which variable matched which row, is worked out backwards from a log of
//! the positions that each row took.

use std::collections::BTreeSet;

use portent_event::Value;
use portent_plan::{self as plan, AfterMatchSkip, Expr, Op};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Recognize;
use super::attempt::Thread;
use super::row_buffer::RowBuffer;
use crate::collections::{each_bit, pack, prefetch, take, unpack};
use crate::context::BudgetTracker;
use crate::expr::{CompiledExpr, Env, Predicate, passes};
use crate::operator::key_context::{KeyContext, MatchSignal};

/// A bit for each position of the automaton.
type Positions = u32;

/// The furthest back that `prev` may read. Every event shifts all remembered values, so there must
/// be few.
const MAX_REMEMBERED: usize = 8;

/// The spare capacity that a growing [`RowLog`] gets, unless a quarter of its length is more.
const SLACK_BYTES: usize = 24;

/// An empty log with more spare capacity than this is shrunk.
const MAX_SPARE_BYTES: usize = 128;

/// With up to this many pattern variables, each row is tested against all their definitions, which
/// is faster than choosing among them.
const FEW_VARIABLES: usize = 4;

/// The size of a [`RowLog`]'s trailer: the last row's positions, and the length of the values for
/// `prev`.
const TRAILER_BYTES: usize = 8;

/// A compiled `match_recognize` automaton whose sets of positions fit in one word.
pub(crate) struct BitsetNfa {
    /// Each variable's definition, and its positions in the automaton.
    variables: Vec<(Option<Predicate>, Positions)>,
    /// For each position, the positions that may follow it.
    successors: Vec<Positions>,
    /// For each position, the positions that may precede it.
    predecessors: Vec<Positions>,
    /// The positions at which a match may begin.
    starts: Positions,
    /// The positions at which a match may end.
    finals: Positions,
    /// Each expression that `prev` reads, with how many of its values are remembered.
    previous: Vec<(CompiledExpr, usize)>,
    /// How many values are remembered for `prev` in all.
    remembered_count: usize,
    /// The fields that are logged with each row, because the `measures` clause reads them.
    kept: Vec<usize>,
    /// The size of a [`RowLog`] that holds one row, if all its values are numbers.
    one_row_bytes: usize,
}

/// One partition's state, packed into bytes:
///
/// 1. rows, each as the positions that it has taken and its kept fields
/// 2. the values that `prev` remembers, oldest first
/// 3. the positions of the last row, and the length of the second part
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct RowLog(#[serde(with = "serde_bytes")] Vec<u8>);

fn set_of(positions: &[usize]) -> Positions {
    positions.iter().fold(0, |set, position| set | 1 << position)
}

/// The union of `table[position]` over these positions.
#[inline(always)]
fn union_of(table: &[Positions], positions: Positions) -> Positions {
    each_bit(positions.into()).fold(0, |all, position| all | table[position])
}

fn take_u32(bytes: &mut &[u8]) -> u32 {
    u32::from_le_bytes(take(bytes))
}

/// Checks that, of two attempts at the same position of the pattern, the one that began later can
/// never be reported. The error says why it can.
pub(super) fn check_earliest_wins(plan: &plan::Recognize) -> Result<(), &'static str> {
    let mut bound_slots = plan.conditions.iter().flatten().flat_map(Expr::bound_slots);
    if plan.all_matches || plan.skip != AfterMatchSkip::PastLastRow {
        Err("matches may overlap")
    } else if plan.interval.is_some() || plan.within.is_some() || plan.length.is_some() {
        Err("there is a window or an interval")
    } else if bound_slots.any(|slot| plan.captures.iter().any(|it| it.slot == slot)) {
        Err("a definition reads earlier rows of the match")
    } else {
        Ok(())
    }
}

impl BitsetNfa {
    /// Compiles the automaton. The error says why the pattern needs the general NFA instead.
    pub(crate) fn new(plan: &plan::Recognize) -> Result<Self, &'static str> {
        let positions = &plan.automaton.positions;
        let mut previous = Vec::<&plan::Prior>::new();
        for one in &plan.previous {
            previous.extend((!previous.iter().any(|it| are_alike(it, one))).then_some(one));
        }
        let remembered = || previous.iter().map(|previous| previous.back);
        let is_timeless =
            |expr: &Expr| !expr.contains(|op| !op.is_pure() && !matches!(op, Op::Field(_)));
        check_earliest_wins(plan)?;
        if positions.len() > Positions::BITS as usize {
            return Err("the pattern has over 32 positions");
        } else if remembered().any(|back| back == 0 || back > MAX_REMEMBERED)
            || !plan.previous.iter().all(|previous| is_timeless(&previous.value))
        {
            return Err("`prev` reads more than the fields of the last 8 rows");
        } else if !plan.partition.is_empty() {
            return Err("`partition by` is not the rule's key");
        }
        let read = Vec::from_iter(plan.measures.iter().flat_map(Expr::fields));
        let measured = plan.captures.iter().filter(|it| read.contains(&it.slot));
        let positions_where = |wanted: &dyn Fn(&plan::AutomatonPosition) -> bool| {
            set_of(&Vec::from_iter((0..positions.len()).filter(|at| wanted(&positions[*at]))))
        };
        let predecessors = |at| positions_where(&|it| it.next.contains(&at));
        let variable = |(number, condition): (usize, &Option<Expr>)| {
            let condition = condition.clone().map(|it| rewrite_prev(it, &plan.previous, &previous));
            (Predicate::of_all(&condition), positions_where(&|it| it.variable == number))
        };
        let aggregated =
            plan.accumulators.iter().flat_map(|(_, it)| it.exprs()).flat_map(Expr::fields);
        let mut kept = Vec::from_iter(measured.filter_map(|it| it.field).chain(aggregated));
        kept.sort_unstable();
        kept.dedup();
        Ok(Self {
            variables: plan.conditions.iter().enumerate().map(variable).collect(),
            successors: positions.iter().map(|position| set_of(&position.next)).collect(),
            predecessors: (0..positions.len()).map(predecessors).collect(),
            starts: set_of(&plan.automaton.starts),
            finals: positions_where(&|position| position.is_final),
            previous: previous.iter().map(|it| (CompiledExpr::new(&it.value), it.back)).collect(),
            remembered_count: remembered().sum(),
            one_row_bytes: 4 + 9 * (kept.len() + remembered().sum::<usize>()) + TRAILER_BYTES,
            kept,
        })
    }

    /// Adds a row to the log, and returns `None`, unless the row completes a match. In that case it
    /// returns the positions that the row takes, and leaves the log for the caller to read and
    /// reset.
    #[inline(always)]
    pub(super) fn take_row(
        &self,
        log: &mut RowLog,
        env: Env,
        remembered: &mut Vec<Value>,
        budget: &mut BudgetTracker,
    ) -> Option<Positions> {
        let (rows, mut packed, last) = log.parts();
        if remembered.len() != self.remembered_count {
            remembered.resize(self.remembered_count, Value::Null);
        }
        for value in &mut *remembered {
            if packed.is_empty() { *value = Value::Null } else { unpack(&mut packed, value) }
        }
        let env = &Env { bound: remembered, ..env };
        let open = union_of(&self.successors, last);
        let taken = self.satisfied(open | self.starts, env);
        if taken & self.finals != 0 {
            return Some(taken);
        }
        budget.charge(1);
        // If no attempt continues, no earlier row is needed any more.
        log.0.truncate(std::hint::select_unpredictable(taken & open != 0, rows.len(), 0));
        let capacity = log.0.capacity();
        if (capacity - log.0.len() < self.one_row_bytes)
            | ((capacity > self.one_row_bytes + MAX_SPARE_BYTES) & log.0.is_empty())
        {
            self.resize_log(&mut log.0);
        }
        if taken != 0 {
            let before = log.0.len();
            self.append_row(taken, env.row, &mut log.0);
            // Each time the log has doubled, drop the rows before the oldest attempt.
            if log.0.len() >= MAX_SPARE_BYTES
                && log.0.len().leading_zeros() < before.leading_zeros()
            {
                log.0.drain(..self.earliest_start(&log.0, taken));
            }
        }
        self.append_rest(env, taken, &mut log.0);
        None
    }

    /// Whether the rule uses `prev`. If so, a log is never empty once a row has arrived.
    pub(super) fn remembers(&self) -> bool {
        self.remembered_count > 0
    }

    /// Resizes a log's capacity to hold its rows and one more.
    #[inline(never)]
    fn resize_log(&self, rows: &mut Vec<u8>) {
        let spare = self.one_row_bytes + SLACK_BYTES.max(rows.len() / 4);
        rows.shrink_to(rows.len() + spare);
        rows.reserve_exact(spare);
    }

    /// The byte offset in the packed `rows` of the first row of the earliest attempt, among the
    /// attempts that are now at one of the positions in `ends`.
    fn earliest_start(&self, rows: &[u8], mut ends: Positions) -> usize {
        let (mut packed, mut taken) = (rows, SmallVec::<[(usize, Positions); 16]>::new());
        while !packed.is_empty() {
            taken.push((rows.len() - packed.len(), take_u32(&mut packed)));
            self.kept.iter().for_each(|_| unpack(&mut packed, &mut Value::Null));
        }
        taken.into_iter().rfold(rows.len(), |earliest, (start, positions)| {
            let viable = positions & ends;
            ends = union_of(&self.predecessors, viable);
            if viable & self.starts != 0 { start } else { earliest }
        })
    }

    /// The number of open attempts. Where several are at one automaton position, only the earliest
    /// counts, since the others could never be reported.
    pub(super) fn attempt_count(&self, log: &RowLog) -> usize {
        let (rows, _, last) = log.parts();
        let starts = each_bit(last.into()).map(|at| self.earliest_start(rows, 1 << at));
        BTreeSet::from_iter(starts).len()
    }

    /// The `wanted` positions whose definitions the row satisfies.
    #[inline(always)]
    fn satisfied(&self, wanted: Positions, env: &Env) -> Positions {
        let tests_all = self.variables.len() <= FEW_VARIABLES;
        let mut satisfied = 0;
        for (test, own) in &self.variables {
            if tests_all || own & wanted != 0 {
                satisfied |= own * u32::from(passes(test, env));
            }
        }
        satisfied & wanted
    }

    /// Appends a row to a log: the positions that it has taken, and its kept fields.
    #[inline(always)]
    fn append_row(&self, taken: Positions, event: &[Value], log: &mut Vec<u8>) {
        log.extend_from_slice(&taken.to_le_bytes());
        for field in &self.kept {
            pack(&event[*field], log);
        }
    }

    /// Completes a log whose rows are written: appends the values for `prev`, and then the trailer.
    #[inline(always)]
    fn append_rest(&self, env: &Env, last: Positions, log: &mut Vec<u8>) {
        let rows_end = log.len();
        let mut older = env.bound;
        for (value, count) in &self.previous {
            for value in &older[1..*count] {
                pack(value, log);
            }
            match value {
                CompiledExpr::Field(slot) => pack(&env.row[*slot], log),
                computed => pack(&computed.get(env), log),
            }
            older = &older[*count..];
        }
        let end = ((log.len() - rows_end) as u64) << Positions::BITS | u64::from(last);
        if !log.is_empty() {
            log.extend_from_slice(&end.to_le_bytes());
        }
    }
}

/// Whether two uses of `prev` read the same expression the same number of rows back.
fn are_alike(a: &plan::Prior, b: &plan::Prior) -> bool {
    (a.back, &a.value) == (b.back, &b.value)
}

/// Rewrites each `prev` in a condition to read its value from the remembered values. `all` has
/// every use of `prev`, and `different` has those uses without duplicates.
fn rewrite_prev(mut condition: Expr, all: &[plan::Prior], different: &[&plan::Prior]) -> Expr {
    condition.replace(&mut |expr| {
        let own = all.iter().find(|it| expr.op == Op::Field(it.slot))?;
        let earlier = different.iter().take_while(|it| !are_alike(it, own));
        Some(Expr { op: Op::Bound(earlier.map(|it| it.back).sum()), ..expr.clone() })
    });
    condition
}

impl RowLog {
    pub(super) fn is_idle(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(super) fn prefetch(&self) {
        prefetch(&*self.0);
    }

    /// The rows, what `prev` remembers, and the positions that the last row has taken.
    #[inline(always)]
    fn parts(&self) -> (&[u8], &[u8], Positions) {
        let Some((body, end)) = self.0.split_last_chunk::<TRAILER_BYTES>() else {
            return (&[], &[], 0);
        };
        let end = u64::from_le_bytes(*end);
        let (rows, remembered) = body.split_at(body.len() - (end >> Positions::BITS) as usize);
        (rows, remembered, end as Positions)
    }
}

impl Recognize {
    /// Offers an event to a partition's log, and reports the match if it completes one.
    #[inline]
    pub(super) fn offer_bitset(
        &self,
        nfa: &BitsetNfa,
        log: &mut RowLog,
        event: &[Value],
        cx: &mut KeyContext,
    ) {
        let env = Env { row: event, ..cx.env() };
        let Some(ends) = nfa.take_row(log, env, &mut cx.scratch.remembered, cx.budget) else {
            return;
        };
        let mut rows = log.parts().0.to_vec();
        nfa.append_row(ends, event, &mut rows);
        log.0.clear();
        nfa.append_rest(&Env { bound: &cx.scratch.remembered, ..env }, 0, &mut log.0);
        let start = nfa.earliest_start(&rows, ends & nfa.finals);
        self.report_bitset_match(nfa, &rows[start..], event.len(), cx);
    }

    /// Reports the match that consists of all the `packed` rows, which have `width` fields. If they
    /// fit the pattern in several ways, the quantifiers' preferences decide.
    #[inline(never)]
    fn report_bitset_match(
        &self,
        nfa: &BitsetNfa,
        mut packed: &[u8],
        width: usize,
        cx: &mut KeyContext,
    ) {
        let (mut rows, mut row) = (RowBuffer::default(), vec![Value::Null; width]);
        let mut viable = SmallVec::<[Positions; 16]>::new();
        while !packed.is_empty() {
            viable.push(take_u32(&mut packed));
            nfa.kept.iter().for_each(|field| unpack(&mut packed, &mut row[*field]));
            rows.push(&row, &[]);
        }
        cx.budget.charge(viable.len());
        let mut ends = nfa.finals;
        for positions in viable.iter_mut().rev() {
            *positions &= ends;
            ends = union_of(&nfa.predecessors, *positions);
        }
        let automaton = &self.plan.automaton;
        let mut thread = Thread::default();
        for positions in viable {
            let next =
                thread.position.map_or(&automaton.starts, |at| &automaton.positions[at].next);
            let at = *next.iter().find(|at| positions & 1 << **at != 0).expect("the rows match");
            thread.take(at, automaton.positions[at].variable);
        }
        let row = self.measure(thread.over(&rows, 0), cx);
        cx.signals.push(MatchSignal::Complete(row, None));
    }
}
