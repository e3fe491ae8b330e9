//! Encodes parts of a plan as bytes, for the state fingerprints in checkpoints. The bytes are only
//! ever compared, never decoded.
//!
//! This file defines the format, so the plan's types can be renamed and reordered freely. What is
//! listed here must not change: a variant keeps its tag, and a struct keeps its fields in this
//! order. Adding a variant or a field to the plan causes a compile error here. Give a new variant
//! the next tag. Put a new field under `ignoring`, and also into `fingerprint::optional_parts` if
//! state depends on it.

use portent_event::{Field, Period, Timestamp, Type, Value};
use portent_plan::*;

/// A part of a plan that has a stable encoding as bytes.
pub(super) trait Encode {
    fn encode(&self, out: &mut Vec<u8>);
}

pub(super) fn encoded(value: &impl Encode) -> Vec<u8> {
    let mut out = Vec::new();
    value.encode(&mut out);
    out
}

/// Implements [`Encode`] with postcard, for basic types that are not defined by the plan.
macro_rules! leaves {
    ($($ty:ty),*) => {$(
        impl Encode for $ty {
            fn encode(&self, out: &mut Vec<u8>) {
                postcard::to_io(self, out).expect("writing to memory cannot fail");
            }
        }
    )*};
}

/// Implements [`Encode`] for structs: the listed fields in order, without those after `ignoring`.
macro_rules! structs {
    ($($ty:ident { $($field:ident),* } $(ignoring $($ignored:ident),*)?;)*) => {$(
        impl Encode for $ty {
            fn encode(&self, out: &mut Vec<u8>) {
                let Self { $($field,)* $($($ignored: _,)*)? } = self;
                $($field.encode(out);)*
            }
        }
    )*};
}

/// Implements [`Encode`] for enums: the variant's listed tag, and then its fields.
macro_rules! enums {
    ($($ty:ident { $($tag:literal $variant:ident $(($($item:ident),*))? $({$($field:ident),*})?),* })*) => {$(
        impl Encode for $ty {
            fn encode(&self, out: &mut Vec<u8>) {
                match self {$(
                    Self::$variant $(($($item),*))? $({$($field),*})? => {
                        usize::encode(&$tag, out);
                        $($($item.encode(out);)*)?
                        $($($field.encode(out);)*)?
                    }
                )*}
            }
        }
    )*};
}

leaves!(bool, char, u8, u32, u64, usize, i64, str, String, Field, Period, Timestamp, Type, Value);

structs! {
    AccumulatorSpec { kind, value, payload, filter, distinct, ever };
    Atom { conditions, correlation, bindings, rank };
    Automaton { positions, starts };
    BatchWindow { length, period, origin, clock, force_update, start_eager };
    Binding { field, slot };
    Bounds { includes_low, includes_high };
    Capture { variable, field, is_list, slot };
    ContextSpec { initial, start_slot, length_ms, restarts, is_keyed };
    DataWindows { group_by, buffers };
    Distinct { keys, expiry };
    Expr { op, args, ty };
    InsertTarget { store } ignoring ty;
    Join { sides, width, probe_orders, links, is_unidirectional, effect };
    ListBinding { present, item, list };
    Lookup { store, keys, finds_null, form } ignoring index;
    MergeBranch { is_matched, condition, actions };
    OuterLink { probe, is_optional };
    OutputRate { mode, every, when_terminated };
    Pattern { nodes, root, atoms, width, restarts };
    AutomatonPosition { variable, next, is_final };
    Prior { back, value, slot };
    Probe { side, key, finds_null, conditions } ignoring index;
    Recognize {
        partition, automaton, conditions, previous, captures, width, accumulators, measures,
        all_matches, skip, interval, or_terminated, within, length
    };
    Side { store, drives, is_required, filter, bindings };
    SortKey { value, descending };
    Step { after, bindings };
    Steps { steps, links, within, width };
    StoreRef { label, key_prefix_len } ignoring id;
    WindowBuffer { policies, batch };
    WindowSpec {
        width, priors, windows, stored_slots, is_traced, uses_prev, filter, grouped, group_by,
        rollup_levels, accumulators, removal_order
    };
}

enums! {
    AccumulatorKind {
        0 Count, 1 IntegerSum, 2 Sum, 3 Moments, 4 MinMax, 5 Min, 6 Max, 7 FirstLast, 8 Values,
        9 Sorted
    }
    MergeAction { 0 Delete, 1 Update(assignments), 2 Insert(target, values) }
    AggregateFunction {
        0 Count, 1 Sum, 2 Mean, 3 StdDev, 4 Min, 5 Max, 6 Payload, 7 First, 8 Last, 9 Window,
        10 Median, 11 MeanDeviation
    }
    Arithmetic { 0 Add, 1 Subtract, 2 Multiply, 3 Divide, 4 Remainder }
    Bitwise { 0 And, 1 Or, 2 Xor }
    Comparison { 0 Equal, 1 NotEqual, 2 Less, 3 LessOrEqual, 4 Greater, 5 GreaterOrEqual }
    Effect { 0 Select, 1 SelectAndDelete, 2 Set(assignments), 3 Modify(branches) }
    ExpiryPolicy {
        0 Length(rows), 1 Time(period), 2 ExternalTime(clock, period), 3 Inactivity(period),
        4 FirstLength(rows), 5 FirstTime(period), 6 Unique(keys), 7 FirstUnique(keys),
        8 Sort(rows, keys)
    }
    LookupForm {
        0 Exists, 1 Scalar, 2 List, 3 Aggregate(accumulator, function),
        4 AggregateTable(number, accumulator, function)
    }
    MatchSpec { 0 Stream, 1 Pattern(spec), 2 Steps(spec), 3 Join(spec), 4 Recognize(spec) }
    Node {
        0 Atom(atom), 1 Interval(period), 2 Every { child, distinct }, 3 Not(child),
        4 FollowedBy(children), 5 And(children), 6 Or(children), 7 Within { child, period, max },
        8 While { child, condition }, 9 Repeat { child, until, min, max, lists },
        10 Attempt { child, taken, deadlines }
    }
    Op {
        0 Const(value), 1 Variable(number, value), 2 Field(slot), 3 Bound(slot), 4 Key(part),
        5 GroupKey(part), 6 Now, 7 Aggregate { accumulator, function }, 8 Previous(kind), 9 And,
        10 Or, 11 Not, 12 Arithmetic(op), 13 Bitwise(op), 14 Compare(op), 15 Is, 16 In,
        17 Between { bounds, negated }, 18 Like { escape }, 19 Regexp(pattern), 20 Concat, 21 Case,
        22 Cast, 23 Item, 24 Call(function), 25 Array,
        26 Quantified { comparison, is_any, if_empty }, 27 Lookup(lookup), 28 LookupField(slot),
        29 TerminatingField(slot)
    }
    OutputInterval { 0 Rows(rows), 1 Time(period) }
    OutputMode { 0 Each, 1 All, 2 First, 3 Last, 4 Snapshot }
    Previous { 0 FromNewest, 1 FromOldest, 2 Count, 3 All }
    RemovalOrder { 0 Never, 1 OldestFirst, 2 AnyOrder, 3 ByValue }
    AfterMatchSkip { 0 PastLastRow, 1 ToNextRow, 2 ToCurrentRow }
    StoreKind {
        0 JoinInput, 1 Unidirectional, 2 NamedWindow, 3 Table, 4 AggregateTable, 5 Context(spec)
    }
}

impl Encode for TextPattern {
    fn encode(&self, out: &mut Vec<u8>) {
        self.as_str().encode(out);
    }
}

impl Encode for Function {
    fn encode(&self, out: &mut Vec<u8>) {
        self.name().encode(out);
    }
}

impl<T: Encode> Encode for &T {
    fn encode(&self, out: &mut Vec<u8>) {
        T::encode(self, out);
    }
}

impl<T: Encode> Encode for Box<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        T::encode(self, out);
    }
}

impl<T: Encode> Encode for Option<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        self.is_some().encode(out);
        self.iter().for_each(|value| value.encode(out));
    }
}

impl<T: Encode> Encode for Vec<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        self.len().encode(out);
        self.iter().for_each(|item| item.encode(out));
    }
}

impl<A: Encode, B: Encode> Encode for (A, B) {
    fn encode(&self, out: &mut Vec<u8>) {
        self.0.encode(out);
        self.1.encode(out);
    }
}

impl<A: Encode, B: Encode, C: Encode> Encode for (A, B, C) {
    fn encode(&self, out: &mut Vec<u8>) {
        ((&self.0, &self.1), &self.2).encode(out);
    }
}
