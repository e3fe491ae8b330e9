//! Fuzzes the rule compiler. Rules that compile are also run on a few events, and then restored
//! from a checkpoint.

#![no_main]

use portent_engine::Engine;
use portent_epl::Severity;
use portent_event::{Batch, Timestamp, Type, Value};
use portent_plan::Program;

/// How many events of each type the rules are given.
const ROUNDS: i64 = 4;

/// A sample value of a type, which varies by round and is null in round 2.
fn sample_value(ty: &Type, round: i64) -> Value {
    match ty {
        _ if round == 2 => Value::Null,
        Type::Bool => (round == 1).into(),
        Type::Int | Type::Long => round.into(),
        Type::Double => (round as f64).into(),
        Type::List(item) => vec![sample_value(item, round)].into(),
        _ => "a".into(),
    }
}

/// Runs the rules on sample events, and checks that their checkpoint can be restored.
fn run(program: &Program) {
    let mut options = portent_engine::Options::default();
    options.progress = true;
    let mut engine = Engine::new(program, &options);
    for round in 0..ROUNDS {
        let mut batch = Batch::default();
        for (ty, schema) in program.schemas().iter().filter(|(_, schema)| !schema.derived) {
            let values = schema.fields.iter().map(|field| sample_value(&field.ty, round));
            batch.push_event(Timestamp::from_millis(round * 1_500), ty, values);
        }
        engine.handle_batch(&batch, &mut |_| {});
    }
    Engine::restore(program, &options, &engine.checkpoint(program), None).unwrap();
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let source = String::from_utf8_lossy(input);
    let compilation = portent_epl::compile(&source, &Default::default());
    let has_error = compilation.diagnostics.iter().any(|found| found.severity() == Severity::Error);
    assert_eq!(compilation.program.is_none(), has_error);
    for diagnostic in compilation.diagnostics.iter().take(3) {
        assert!(diagnostic.range().is_none_or(|range| source.get(range).is_some()));
        assert!(diagnostic.render("rules.epl", &source).contains(diagnostic.code()));
    }
    if let Some(mut program) = compilation.program {
        // Small budgets stop a runaway rule before it uses up the fuzzer's time or memory.
        for rule in program.rules_mut() {
            (rule.budget.work_steps, rule.budget.state_bytes) =
                (rule.budget.work_steps.min(20), 1 << 20);
        }
        for group in program.groups(Some("id")) {
            Engine::new(&program.for_group(&group), &Default::default());
        }
        run(&program);
    }
});
