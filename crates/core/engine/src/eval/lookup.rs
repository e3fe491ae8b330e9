//! Subqueries, `Table[key].column` and variables that are set.

use portent_event::Value;
use portent_plan::{Expr, Lookup, LookupForm, RemovalOrder};

use super::{Closure, Env, Getter, Test, key_of, position};
use crate::aggregate::Lane;
use crate::containers::Key;
use crate::ties::Moment;

struct Finder {
    plan: Lookup,
    key: Vec<Getter>,
    condition: Test,
}

/// What an expression sees while it looks at a row that has been found.
fn beside<T>(row: &[Value], env: &Env, work: impl FnOnce(&Env) -> T) -> T {
    let stores = env.stores.map(|stores| stores.having_found(row));
    work(&Env { stores: stores.as_ref(), ..*env })
}

impl Finder {
    fn key(&self, env: &Env) -> Option<Key> {
        Some(key_of(&self.key, env))
            .filter(|key| self.plan.finds_null || !key.contains(&Value::Null))
    }

    fn rows<'a>(&'a self, env: &'a Env) -> impl Iterator<Item = &'a [Value]> {
        let Lookup { store, index, .. } = &self.plan;
        let found = env
            .stores
            .zip(self.key(env))
            .map(|(stores, key)| stores.find(store, env.key, *index, &key, Moment::Published));
        let rows = found.into_iter().flatten().map(|(_, row)| row);
        rows.filter(|row| beside(row, env, |env| self.condition.holds(env)))
    }
}

pub(super) fn compile(plan: &Lookup, Expr { args, ty, .. }: &Expr) -> Closure<Value> {
    let (key, condition) = (Getter::all(&args[..plan.keys]), Test::new(&args[plan.keys]));
    let (finder, ty) = (Finder { plan: plan.clone(), key, condition }, ty.clone());
    let rest = Getter::all(&args[plan.keys + 1..]);
    let index = |rest: &[Getter], env: &Env| rest.first().map_or(Some(0), |it| position(it, env));
    match plan.form.clone() {
        LookupForm::Exists => Box::new(move |env| finder.rows(env).next().is_some().into()),
        LookupForm::Only => Box::new(move |env| {
            let mut rows = finder.rows(env);
            match (rows.next(), rows.next()) {
                (Some(row), None) => beside(row, env, |env| rest[0].get(env)),
                _ => rest[1].get(env),
            }
        }),
        LookupForm::List => Box::new(move |env| {
            let values = finder.rows(env).map(|row| beside(row, env, |env| rest[0].get(env)));
            Vec::from_iter(values).into()
        }),
        LookupForm::Aggregate(lane, reading) => {
            let lane = Lane::new(&lane, RemovalOrder::Never);
            Box::new(move |env| {
                let folded = lane.fold(finder.rows(env), env);
                index(&rest, env).map(|index| folded.value(reading, index, &ty)).into()
            })
        }
        LookupForm::AggregateTable(number, lane, reading) => {
            let empty = Lane::new(&lane, RemovalOrder::Never).fresh();
            Box::new(move |env| {
                let found = env.stores.zip(finder.key(env));
                let lanes =
                    found.and_then(|(stores, key)| stores.tally(&finder.plan.store, env.key, &key));
                let lane = lanes.map_or(&empty, |lanes| &lanes[number]);
                index(&rest, env).map(|index| lane.value(reading, index, &ty)).into()
            })
        }
    }
}
