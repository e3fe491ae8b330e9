//! The short way through a `match_recognize` whose earliest match wins, and whose definitions read
//! only the row and `prev`.
//!
//! An attempt is then just its first row and a set of positions. Which variable took which row is
//! worked out only for a match, from the definitions that each row met.

use portent_epl::plan::{self, Expr, Op};
use portent_event::Value;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Recognize;
use super::arrivals::Arrivals;
use super::attempt::Run;
use crate::eval::{Env, Getter, Test, passes};
use crate::source::{Signal, Visit};
use crate::store::{each_bit, pack, prefetch, take, unpack};

/// A bit for each position of the automaton.
type Positions = u32;

/// An attempt is one word: its positions, and in the other 40 bits its start.
const MOST_POSITIONS: usize = 24;

/// Every event moves all the values that `prev` remembers.
const MOST_REMEMBERED: usize = 8;

/// How much room a tape is given beyond its need, or an eighth if that is more.
const SLACK_BYTES: usize = 24;

const END_BYTES: usize = 5;

pub(super) struct Scan {
    /// Each variable's definition, with the positions that it has.
    variables: Vec<(Option<Test>, Positions)>,
    /// By position.
    next: Vec<Positions>,
    starts: Positions,
    finals: Positions,
    /// What `prev` reads, with how many of its values are remembered.
    previous: Vec<(Getter, usize)>,
    remembered: usize,
    /// The fields that the measures read.
    kept: Vec<usize>,
    /// What a row adds to a tape but for its attempts, if its values are numbers.
    usual_bytes: usize,
}

/// One partition, in bytes:
///
/// 1. rows, each as the positions that it could take and its kept fields
/// 2. the values that `prev` remembers, oldest first
/// 3. the attempts, oldest first
/// 4. the length of the second part, and the number of attempts
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Tape(#[serde(with = "serde_bytes")] Vec<u8>);

/// The parts of the tape at hand that each row replaces.
#[derive(Default)]
pub(crate) struct Reel {
    remembered: Vec<Value>,
    attempts: [Attempt; MOST_POSITIONS + 1],
}

#[derive(Clone, Copy, Default)]
struct Attempt {
    /// Where its first row starts.
    start: usize,
    /// Those that its next row may take.
    open: Positions,
}

impl Attempt {
    fn from_bytes(bytes: &[u8; 8]) -> Self {
        let word = u64::from_le_bytes(*bytes);
        Self {
            start: (word >> MOST_POSITIONS) as usize,
            open: (word % (1 << MOST_POSITIONS)) as u32,
        }
    }

    fn to_bytes(self) -> [u8; 8] {
        ((self.start as u64) << MOST_POSITIONS | u64::from(self.open)).to_le_bytes()
    }
}

fn set_of(positions: &[usize]) -> Positions {
    positions.iter().fold(0, |set, position| set | 1 << position)
}

fn word(bytes: &mut &[u8]) -> u32 {
    u32::from_le_bytes(take(bytes))
}

impl Scan {
    pub(super) fn new(plan: &plan::Recognize, measured: &[plan::Capture]) -> Option<Self> {
        let positions = &plan.automaton.positions;
        let remembered = || plan.previous.iter().map(|previous| previous.back);
        let is_timeless =
            |expr: &Expr| !expr.contains(|op| !op.is_pure() && !matches!(op, Op::Field(_)));
        if positions.len() > MOST_POSITIONS
            || remembered().any(|back| back == 0 || back > MOST_REMEMBERED)
            || !plan.previous.iter().all(|previous| is_timeless(&previous.value))
            || !plan.partition.is_empty()
        {
            return None;
        }
        let those = |wanted: &dyn Fn(&plan::Position) -> bool| {
            set_of(&Vec::from_iter((0..positions.len()).filter(|at| wanted(&positions[*at]))))
        };
        let variable = |(number, condition): (usize, &Option<Expr>)| {
            let condition = condition.clone().map(|it| reading_remembered(it, &plan.previous));
            (Test::of_all(&condition), those(&|position| position.variable == number))
        };
        let folded = plan.lanes.iter().flat_map(|(_, lane)| lane.exprs()).flat_map(Expr::fields);
        let mut kept = Vec::from_iter(measured.iter().filter_map(|it| it.field).chain(folded));
        kept.sort_unstable();
        kept.dedup();
        Some(Self {
            variables: plan.conditions.iter().enumerate().map(variable).collect(),
            next: positions.iter().map(|position| set_of(&position.next)).collect(),
            starts: set_of(&plan.automaton.starts),
            finals: those(&|position| position.is_final),
            previous: plan
                .previous
                .iter()
                .map(|it| Getter::new(&it.value))
                .zip(remembered())
                .collect(),
            remembered: remembered().sum(),
            usual_bytes: 4 + 9 * (kept.len() + remembered().sum::<usize>()) + END_BYTES,
            kept,
        })
    }

    #[inline]
    fn after(&self, taken: Positions) -> Positions {
        each_bit(taken.into()).fold(0, |open, position| open | self.next[position])
    }

    /// Those of the wanted positions whose definitions the row meets.
    #[inline]
    fn met(&self, wanted: Positions, env: &Env) -> Positions {
        let asked = self.variables.iter().filter(|(_, own)| own & wanted != 0);
        asked.fold(0, |met, (test, own)| met | (own * u32::from(passes(test, env))))
    }

    #[inline(always)]
    fn append_row(&self, met: Positions, event: &[Value], tape: &mut Vec<u8>) {
        tape.extend_from_slice(&met.to_le_bytes());
        self.kept.iter().for_each(|field| pack(&event[*field], tape));
    }

    /// Ends a tape that has its rows.
    #[inline(always)]
    fn append_rest(&self, env: &Env, attempts: &[Attempt], tape: &mut Vec<u8>) {
        let (rows_end, mut older) = (tape.len(), env.bound);
        for (value, count) in &self.previous {
            older[1..*count].iter().for_each(|value| pack(value, tape));
            pack(&value.peek(env), tape);
            older = &older[*count..];
        }
        let [a, b, c, d] = ((tape.len() - rows_end) as u32).to_le_bytes();
        attempts.iter().for_each(|attempt| tape.extend_from_slice(&attempt.to_bytes()));
        if !tape.is_empty() {
            tape.extend_from_slice(&[a, b, c, d, attempts.len() as u8]);
        }
    }
}

/// Has `prev` read the oldest of the values that are remembered for it.
fn reading_remembered(mut expr: Expr, previous: &[plan::Prior]) -> Expr {
    if let Some(own) = previous.iter().position(|it| expr.op == Op::Field(it.slot)) {
        expr.op = Op::Bound(previous[..own].iter().map(|it| it.back).sum());
    }
    expr.args = expr.args.into_iter().map(|arg| reading_remembered(arg, previous)).collect();
    expr
}

impl Tape {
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

    /// The length of the rows, what `prev` remembers, and the attempts.
    #[inline]
    fn parts(&self) -> (usize, &[u8], &[[u8; 8]]) {
        let Some((body, &[length @ .., attempts])) = self.0.split_last_chunk::<END_BYTES>() else {
            return (0, &[], &[]);
        };
        let (body, attempts) = body.split_at(body.len() - 8 * usize::from(attempts));
        let rows = body.len() - u32::from_le_bytes(length) as usize;
        (rows, &body[rows..], attempts.as_chunks().0)
    }

    pub(super) fn attempts(&self) -> usize {
        self.parts().2.len()
    }

    /// Drops the first rows, and fits the memory to the rest and `room` bytes more.
    fn make_room(&mut self, spent: usize, room: usize) {
        self.0.drain(..spent);
        let length = self.0.len() + room;
        let slack = SLACK_BYTES.max(length / 8);
        if self.0.capacity() < length {
            self.0.reserve_exact(room + slack);
        } else if self.0.capacity() > length + 3 * slack {
            self.0.shrink_to(length + slack);
        }
    }
}

impl Recognize {
    #[inline]
    pub(super) fn scan(&self, scan: &Scan, tape: &mut Tape, event: &[Value], visit: &mut Visit) {
        let env = Env { row: event, ..visit.env() };
        let Reel { remembered, attempts } = &mut visit.scratch.reel;
        let (rows_end, mut packed, earlier) = tape.parts();
        remembered.resize(scan.remembered, Value::Null);
        for value in &mut *remembered {
            *value = if packed.is_empty() { Value::Null } else { unpack(&mut packed) };
        }
        let env = &Env { bound: remembered, ..env };
        let earlier = earlier.iter().map(Attempt::from_bytes);
        let met = scan.met(earlier.clone().fold(scan.starts, |all, it| all | it.open), env);
        visit.meter.spend(1 + earlier.len());

        // Of two attempts at one position, the later could never be reported.
        let (mut free, mut winner, mut count) = (met, None, 0);
        earlier.chain([Attempt { start: rows_end, open: scan.starts }]).for_each(|attempt| {
            let taken = attempt.open & free;
            if taken & scan.finals != 0 {
                (winner, free, count) = (Some(attempt.start), 0, 0);
                return;
            }
            free &= !taken;
            attempts[count] = Attempt { open: scan.after(taken), ..attempt };
            count += usize::from(taken != 0);
        });

        tape.0.truncate(rows_end);
        if let Some(start) = winner {
            scan.append_row(met, event, &mut tape.0);
            let rows = tape.0[start..].to_vec();
            tape.0.clear();
            scan.append_rest(env, &[], &mut tape.0);
            return self.report_scanned(scan, &rows, event.len(), visit);
        }
        let (attempts, room) = (&mut attempts[..count], scan.usual_bytes + 8 * count);
        if count == 0 || tape.0.capacity() - rows_end < room {
            let spent = attempts.first().map_or(rows_end, |oldest| oldest.start);
            attempts.iter_mut().for_each(|attempt| attempt.start -= spent);
            tape.make_room(spent, room);
        }
        if count > 0 {
            scan.append_row(met, event, &mut tape.0);
        }
        scan.append_rest(env, attempts, &mut tape.0);
    }

    /// Takes the preferred way through the automaton that ends with the last of the rows.
    #[inline(never)]
    fn report_scanned(&self, scan: &Scan, mut packed: &[u8], width: usize, visit: &mut Visit) {
        let (mut rows, mut row) = (Arrivals::default(), vec![Value::Null; width]);
        let mut viable = SmallVec::<[Positions; 16]>::new();
        while !packed.is_empty() {
            viable.push(word(&mut packed));
            scan.kept.iter().for_each(|field| row[*field] = unpack(&mut packed));
            rows.push(&row, &[]);
        }
        visit.meter.spend(viable.len());
        let mut ends = scan.finals;
        for positions in viable.iter_mut().rev() {
            *positions &= ends;
            let leads_on = |at: &usize| scan.next[*at] & *positions != 0;
            ends = (0..scan.next.len()).filter(leads_on).fold(0, |set, at| set | 1 << at);
        }
        let (automaton, mut run) = (&self.plan.automaton, Run::default());
        for positions in viable {
            let next = run.position.map_or(&automaton.starts, |at| &automaton.positions[at].next);
            let at = *next.iter().find(|at| positions & 1 << **at != 0).expect("the rows match");
            run.take(at, automaton.positions[at].variable);
        }
        let row = self.measure(run.over(&rows, 0), visit);
        visit.signals.push(Signal::Complete(row, None));
    }
}
