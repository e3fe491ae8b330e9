//! Decides what a rule's windows must store.

use portent_plan::{
    AccumulatorSpec, DataWindows, ExpiryPolicy, Expr, MatchSpec, Op, OutputMode, RemovalOrder,
    Rule, StoreKind,
};

/// Decides in what order rows leave their groups, and which slots of each row a window stores. Also
/// sets `uses_prev`, and removes a `#keepall` whose rows nothing reads.
pub(crate) fn plan_storage(rule: &mut Rule) {
    if rule.stores.own.as_ref().is_some_and(|store| store.kind != StoreKind::AggregateTable) {
        return;
    } else if let MatchSpec::Join(join) = &rule.matching {
        rule.windowing.removal_order = join.removal_order();
    }
    let has_output_clause = rule.output.clause.is_some();
    let shows_leaving_rows =
        rule.output.per_group || rule.uses_remove_stream() || has_output_clause;
    let Rule { windowing, output, .. } = rule;
    let outputs_snapshots = !output.per_group
        && output.clause.as_ref().is_some_and(|it| it.has_mode(OutputMode::Snapshot));
    let results = || output.result_exprs();
    let accumulators = windowing.accumulators.iter().flat_map(AccumulatorSpec::exprs);
    let everything: Vec<&Expr> = results().chain(accumulators).chain(&windowing.filter).collect();
    let parts = everything.iter().flat_map(|expr| expr.walk());
    let previous = parts.filter(|expr| matches!(expr.op, Op::Previous(_)));

    let mut read: Vec<&Expr> = previous.map(|previous| &previous.args[0]).collect();
    windowing.uses_prev = !read.is_empty();
    if !windowing.uses_prev
        && !outputs_snapshots
        && matches!(&windowing.windows.buffers[..], [it] if it.batch.is_none() && it.policies.is_empty())
    {
        windowing.windows = DataWindows::default();
    }
    if windowing.windows.buffers.is_empty() {
        return;
    }
    read.extend(
        windowing.windows.policies().flat_map(ExpiryPolicy::exprs).chain(&windowing.group_by),
    );
    if windowing.windows.batch().is_some() || outputs_snapshots {
        read.extend(everything);
    } else if shows_leaving_rows {
        read.extend(results().chain(windowing.filter.iter().filter(|filter| filter.uses_prev())));
    }
    windowing.stored_slots = read.into_iter().flat_map(Expr::fields).collect();
    windowing.stored_slots.sort_unstable();
    windowing.stored_slots.dedup();

    let is_in_order = windowing.windows.policies().all(ExpiryPolicy::expires_oldest_first);
    let buffers_in_order = windowing.windows.batch().is_some()
        || (windowing.windows.buffers.len() == 1 && is_in_order);
    let is_group_key = |key| windowing.rollup_levels.is_empty() && windowing.group_by.contains(key);
    let group_has_one_buffer = windowing.windows.group_by.iter().all(is_group_key);
    windowing.removal_order = if buffers_in_order && group_has_one_buffer {
        RemovalOrder::OldestFirst
    } else {
        RemovalOrder::AnyOrder
    };
}
