//! Tests that the compiler rejects rules that are too large, or that expand exponentially, and uses
//! bounded memory to do so.

const SCHEMA: &str = "create schema A(k string, v int);\n";
/// The most memory that the compiler may use to reject a rule file.
const MAX_MEMORY_BYTES: u64 = 256 << 20;

/// Concatenates `item(n)` for each `n` below `count`.
fn numbered(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect()
}

#[track_caller]
fn assert_refused(rules: &str, why: &str) {
    let source = format!("{SCHEMA}{rules}");
    let mut shown = Vec::new();
    let memory = allocation_counter::measure(|| {
        let compilation = portent_epl::compile(&source, &Default::default());
        assert!(compilation.program.is_none() && compilation.diagnostics.len() <= 200);
        let last_few = compilation.diagnostics.iter().rev().take(3);
        shown.extend(last_few.map(|error| error.render("rules.epl", &source)));
    });
    assert!(shown.iter().any(|error| error.contains(why)), "no `{why}` in {shown:#?}");
    assert!(shown.iter().all(|error| error.len() < 5_000));
    assert!(memory.bytes_max < MAX_MEMORY_BYTES, "`{why}` took {} bytes", memory.bytes_max);
}

#[test]
fn oversized_source_text_is_rejected() {
    assert_refused(&" ".repeat(16 << 20), "longer than 16 MiB");
    assert_refused(&"(".repeat(15 << 20), "1000000 words and symbols");
    assert_refused(&"select v from A;".repeat(20_000), "20000 statements");
    assert_refused(&format!("select {} from A", "v".repeat(1 << 20)), "512 bytes");
    assert_refused(&format!("select v '{}' from A", "v".repeat(1 << 20)), "rules.epl:2:10");
}

#[test]
fn the_number_of_reported_errors_is_limited() {
    assert_refused(&"x;\n".repeat(100_000), "rules.epl:201:1");
    assert_refused(&"select x from A;\n".repeat(10_000), "rules.epl:201:8");
    assert_refused(&format!("select v from A where v in (x{})", ", x".repeat(10_000)), "no field");
}

#[test]
fn too_many_fields_are_rejected() {
    let wide =
        |count| format!("create schema W(v int{});", numbered(count, |n| format!(", f{n} int")));
    assert_refused(&wide(4_096), "4096 fields");
    let stars = ", *".repeat(10_000);
    assert_refused(&format!("{} select *{stars} from W", wide(4_000)), "4096 fields");
}

#[test]
fn declarations_that_expand_exponentially_are_rejected() {
    let doubled =
        numbered(60, |n| format!("create constant variable string t{} = t{n} || t{n};", n + 1));
    let uses = "select t17 || k as t from A;".repeat(1_000);
    let text = format!("create constant variable string t0 = 'eightfol'; {doubled} {uses}");
    assert_refused(&text, "2000000 nodes");

    let calls = numbered(13, |n| format!("create expression e{} {{ e{n} + e{n} }};", n + 1));
    let uses = "select e13 as e from A;".repeat(1_000);
    assert_refused(&format!("create expression e0 {{ 1 }}; {calls} {uses}"), "2000000 nodes");
}

#[test]
fn oversized_regular_expressions_are_rejected() {
    let rule = |pattern: &str| format!("select k from A where k regexp '{pattern}';");
    assert_refused(&rule("((a{999}){999}){999}"), "size limit");
    assert_refused(&rule(&"a".repeat(1 << 20)), "too long");
    assert_refused(&rule(&format!("{}a{}", "(".repeat(5_000), ")".repeat(5_000))), "nesting");
    assert_refused(&rule("a{200}").repeat(1_000), "2000000 nodes");
}

#[test]
fn a_large_realistic_rule_set_is_within_the_limits() {
    let plates = numbered(200, |n| format!("|WDB{n:014}"));
    let rules = numbered(2_000, |n| {
        format!(
            "@name('r{n}') select k from A(v > {n}, k regexp 'T[0-9]+') group by k having sum(v) > 9;"
        )
    });
    let source = format!("{SCHEMA} {rules} @name('listed') select k from A(k regexp 'x{plates}');");
    assert!(portent_epl::compile(&source, &Default::default()).program.is_some());
}
