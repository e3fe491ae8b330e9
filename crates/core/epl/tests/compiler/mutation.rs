//! Mutation fuzzing: no text makes the compiler panic, or fail without a diagnostic.

use std::panic;

use fastrand::Rng;
use portent_epl::Severity;

use crate::sources;

const MUTANTS_PER_RULE_FILE: usize = 20;

/// Tokens that are rare in the sample rule files, and likely to expose bugs. The first eight are
/// also used to replace numbers.
const EDGE_CASE_TOKENS: [&str; 24] = [
    "0",
    "-1",
    "2147483648",
    "9223372036854775807",
    "99999999999999999999",
    "1e999",
    "0.0000001",
    "null",
    "''",
    "'",
    "\"",
    "`",
    "\\",
    "/*",
    "//",
    "()",
    "*",
    "@",
    "é",
    "🚚",
    "\0",
    "\r",
    " CONDITION ",
    " ACTION new ",
];

/// Splits text into words and single other characters.
fn pieces(text: &str) -> Vec<&str> {
    let chunks = text.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_');
    let parts = chunks.flat_map(|chunk| match chunk.char_indices().last() {
        Some((at, last)) if !last.is_alphanumeric() => [&chunk[..at], &chunk[at..]],
        _ => [chunk, ""],
    });
    parts.filter(|part| !part.is_empty()).collect()
}

/// Makes one or two random edits to `source`. Some copy text from `donor`, another rule file.
fn mutate(source: &str, donor: &str, rng: &mut Rng) -> String {
    let (mut text, donor) = (pieces(source), pieces(donor));
    let is_number = |piece: &str| piece.starts_with(|c: char| c.is_ascii_digit());
    for _ in 0..rng.usize(1..=2) {
        // Favour later positions: the schemas come first, and an error there hides all that
        // follows.
        let at = rng.usize(..text.len()).max(rng.usize(..text.len()));
        let from = rng.usize(..donor.len());
        match rng.u8(..7) {
            0 => text[at] = "",
            1 => text[at] = EDGE_CASE_TOKENS[rng.usize(..EDGE_CASE_TOKENS.len())],
            2 => text[at] = text[rng.usize(..text.len())],
            3 => text[at] = donor[from],
            4 => drop(text.splice(at..at, donor[from..].iter().copied().take(rng.usize(1..12)))),
            5 => text.truncate(at + 1),
            _ => {
                if let Some(number) = text[at..].iter_mut().find(|piece| is_number(piece)) {
                    *number = EDGE_CASE_TOKENS[rng.usize(..8)];
                }
            }
        }
    }
    text.concat()
}

/// Asserts that the text gives either a program or an error with a source location. Returns whether
/// it compiled.
fn assert_compiles_or_fails(source: &str) -> bool {
    let compilation = portent_epl::compile(source, &Default::default());
    let has_error = compilation.diagnostics.iter().any(|d| d.severity() == Severity::Error);
    assert_eq!(compilation.program.is_none(), has_error);
    if let Some(program) = &compilation.program {
        (0..program.rules().len()).for_each(|rule| _ = program.display_rule(rule).to_string());
    }
    for diagnostic in &compilation.diagnostics {
        assert!(diagnostic.range().is_some_and(|range| source.get(range).is_some()));
        assert!(diagnostic.render("rules.epl", source).contains(diagnostic.code()));
    }
    !has_error
}

#[test]
fn mutated_rules_compile_or_get_a_diagnostic() {
    let (sources, mut rng, mut compiled) = (sources(), Rng::with_seed(1), 0);
    for source in &sources {
        for _ in 0..MUTANTS_PER_RULE_FILE {
            let mutant = mutate(source, &sources[rng.usize(..sources.len())], &mut rng);
            let outcome = panic::catch_unwind(|| assert_compiles_or_fails(&mutant));
            compiled += usize::from(outcome.unwrap_or_else(|_| panic!("on this text:\n{mutant}")));
        }
    }
    let total = sources.len() * MUTANTS_PER_RULE_FILE;
    assert!((total / 10..total * 9 / 10).contains(&compiled), "{compiled} of {total} compiled");
}

#[test]
fn deep_nesting_and_long_chains_do_not_overflow_the_stack() {
    let many = |text: &str| text.repeat(20_000);
    let recognize = "select * from A match_recognize";
    for rule in [
        format!("select {}v{} from A", many("("), many(")")),
        format!("select {}v from A", many("- ")),
        format!("select v{} from A", many(" + v")),
        format!("select v from A where {}v > 1", many("not ")),
        format!("select v from A where v > 1{}", many(" or v > 1")),
        format!("select {}v{} from A", many("Math.abs("), many(")")),
        format!("select * from pattern [{}A]", many("every ")),
        format!("select * from pattern [{}A{}]", many("("), many(")")),
        format!("select * from pattern [A{}]", many(" -> A")),
        format!("select {}v{} from A", many("(select "), many(" from A#keepall)")),
        format!("select {}1{} from A", many("{"), many("}")),
        format!("select 1 from A#keepall{}", many(", A#keepall")),
        format!("create schema B(v int{})", many("[]")),
        format!("{recognize} (measures B.v as v pattern ({}B{}))", many("("), many(")")),
        format!(
            "{recognize} (measures 1 as v pattern (match_recognize_permute(B{})))",
            many(", B")
        ),
        format!("create context C context First start A{}", many(", context Next start A")),
    ] {
        assert_compiles_or_fails(&format!("create schema A(v int); {rule};"));
    }
}
