//! Compiles reads of stores: subqueries, `Table[key].column`, and variables that rules set.

use portent_event::Value;
use portent_plan::{Expr, Lookup, LookupForm, RemovalOrder};

use super::accumulator::Accumulator;
use super::env::{Closure, Env};
use super::predicate::Predicate;
use super::stores::{StoreVersion, StoreView};
use super::value::{CompiledExpr, key_of, position};
use crate::collections::Key;

/// A compiled search of a store, for the rows that have an index key and satisfy a condition.
struct CompiledLookup {
    plan: Lookup,
    key: Vec<CompiledExpr>,
    condition: Predicate,
}

/// Calls `work` with an environment in which `row` is the row that the lookup has found.
fn with_found_row<T>(row: &[Value], env: &Env, work: impl FnOnce(&Env) -> T) -> T {
    let stores = env.stores.map(|stores| StoreView { found: row, ..*stores });
    work(&Env { stores: stores.as_ref(), ..*env })
}

impl CompiledLookup {
    /// The key to look up. `None` if it has a null and so can find nothing.
    fn key(&self, env: &Env) -> Option<Key> {
        Some(key_of(&self.key, env))
            .filter(|key| self.plan.finds_null || !key.contains(&Value::Null))
    }

    /// The store's rows that have the key and satisfy the condition.
    fn rows<'a>(&'a self, env: &'a Env) -> impl Iterator<Item = &'a [Value]> {
        let Lookup { store, index, .. } = &self.plan;
        let found = env.stores.zip(self.key(env)).map(|(stores, key)| {
            stores.find(store, env.key, *index, &key, StoreVersion::Published)
        });
        let rows = found.into_iter().flatten().map(|(_, row)| row);
        rows.filter(|row| with_found_row(row, env, |env| self.condition.holds(env)))
    }
}

pub(super) fn compile_lookup(plan: &Lookup, Expr { args, ty, .. }: &Expr) -> Closure<Value> {
    let key = CompiledExpr::all(&args[..plan.keys]);
    let condition = Predicate::new(&args[plan.keys]);
    let lookup = CompiledLookup { plan: plan.clone(), key, condition };
    let ty = ty.clone();
    let rest = CompiledExpr::all(&args[plan.keys + 1..]);
    let index =
        |rest: &[CompiledExpr], env: &Env| rest.first().map_or(Some(0), |it| position(it, env));
    match plan.form.clone() {
        LookupForm::Exists => Box::new(move |env| lookup.rows(env).next().is_some().into()),
        LookupForm::Scalar => Box::new(move |env| {
            let mut rows = lookup.rows(env);
            match (rows.next(), rows.next()) {
                (Some(row), None) => with_found_row(row, env, |env| rest[0].get(env)),
                _ => rest[1].get(env),
            }
        }),
        LookupForm::List => Box::new(move |env| {
            let values =
                lookup.rows(env).map(|row| with_found_row(row, env, |env| rest[0].get(env)));
            Vec::from_iter(values).into()
        }),
        LookupForm::Aggregate(accumulator, function) => {
            let accumulator = Accumulator::new(&accumulator, RemovalOrder::Never);
            Box::new(move |env| {
                let state = accumulator.aggregate_rows(lookup.rows(env), env);
                index(&rest, env).map(|index| state.value(function, index, &ty)).into()
            })
        }
        LookupForm::AggregateTable(number, accumulator, function) => {
            let empty = Accumulator::new(&accumulator, RemovalOrder::Never).fresh();
            Box::new(move |env| {
                let found = env.stores.zip(lookup.key(env));
                let accumulators = found.and_then(|(stores, group)| {
                    let store = &lookup.plan.store;
                    stores.access.group(store.id, &env.key[..store.key_prefix_len], &group)
                });
                let accumulator = accumulators.map_or(&empty, |accumulators| &accumulators[number]);
                index(&rest, env).map(|index| accumulator.value(function, index, &ty)).into()
            })
        }
    }
}
