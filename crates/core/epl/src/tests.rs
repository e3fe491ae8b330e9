//! Tests common mistakes in rules, and the diagnostic that each gets.

use super::compile;

const SCHEMAS: &str = "
    create schema Pos(vehicle string, speed double, gear int, ts long);
    create schema Door(vehicle string, open boolean);
";

/// Asserts that each statement in `cases` gets exactly one diagnostic, which has this `code` and
/// contains the text paired with the statement.
#[track_caller]
fn check(code: &str, cases: &[(&str, &str)]) {
    for (statement, words) in cases {
        let source = format!("{SCHEMAS}{statement};");
        let diagnostics = compile(&source, &Default::default()).diagnostics;
        let [only] = diagnostics.as_slice() else { panic!("{statement}: {diagnostics:#?}") };
        // Render against a blank source, so that `words` cannot match the quoted statement.
        let rendered = only.render("", &" ".repeat(source.len()));
        assert!(only.code() == code && rendered.contains(words), "{statement}: {rendered}");
    }
}

/// Asserts that each statement compiles with no diagnostic.
#[track_caller]
fn check_clean(statements: &[&str]) {
    for statement in statements {
        let compilation = compile(&format!("{SCHEMAS}{statement};"), &Default::default());
        assert_eq!(compilation.diagnostics, [], "{statement}");
    }
}

#[test]
fn an_array_variable_can_be_indexed_searched_and_set() {
    let source = "create variable int[] gears = {1, 2};
        create variable boolean found = 3 in (gears, 9) and gears[0] = 4;";
    let found = |gears: &str| {
        let mut options = super::Options::default();
        options.variables.push(("gears".to_owned(), gears.to_owned()));
        compile(source, &options).program.and_then(|program| program.variables()[1].value.as_bool())
    };
    assert_eq!(["{4, 3}", "4,5", "[4, x]"].map(found), [Some(true), Some(false), None]);
}

#[test]
fn pattern_distance_is_null_for_a_short_or_nearly_constant_window() {
    let distance = |window: &str| {
        let source = format!(
            "create variable int[] seen = {{{window}}}; create variable double[] shape = {{1, 1, 0}};
             create variable double distance = pattern_distance(seen, shape, 5);"
        );
        compile(&source, &Default::default()).program.unwrap().variables()[2].value.as_double()
    };
    let windows = ["70, 70, 30", "70, 50, 30", "70, 70, 65", "70, 30"];
    assert_eq!(windows.map(distance), [Some(0.0), Some(0.25 / 3.0), None, None]);
    let statement = "select pattern_distance(speed, window(speed), 1) from Pos#length(3)";
    check("arguments", &[(statement, "window(value), shape, least_range")]);
}

#[test]
fn a_common_syntax_mistake_gets_a_specific_hint() {
    check(
        "syntax",
        &[
            ("select * from Pos where speed => 5", "write `>=`"),
            ("select * from Pos(speed =< 5)", "write `<=`"),
            ("select * from Pos(speed ≥ 5)", "written `>=`"),
            ("select * from pattern [Pos => Door]", "write `->`"),
            ("select * from pattern [Pos as a]", "tag comes first"),
            ("select * from Pos where speed > 5,5", "decimal point"),
            ("select * from Pos where speed not null", "`is not null`"),
            ("select * from Pos where vehicle = 'O''Brien'", "quote inside a string"),
            ("select speed, from Pos", "remove the `,`"),
            ("create schema X(a int,)", "remove the `,`"),
            ("create schema X(double a)", "write `a double`"),
        ],
    );
}

#[test]
fn a_syntax_error_without_a_specific_hint_shows_an_example() {
    check(
        "syntax",
        &[
            ("select * from Pos group by vehicle where gear > 1", "the form is: select"),
            ("select * from pattern [Pos -> Door within 5 sec]", "the form is: pattern"),
            ("CONDITION d=Door -> Pos ACTION new D()", "the form is: CONDITION"),
            ("create schema X(a: int)", "the form is: create schema"),
            ("create variable x = 1", "the form is: create constant variable"),
            ("@name 'x' select * from Pos", "the form is: @name"),
        ],
    );
}

#[test]
fn a_type_error_suggests_something_that_compiles() {
    check(
        "type-mismatch",
        &[
            ("select * from Pos(speed > '5')", "remove the quotes"),
            ("select * from Pos#time('5 sec')", "remove the quotes"),
            ("select * from Pos#length(5 sec)", "`#time`"),
            ("select * from Pos(speed > 5,5)", "decimal point"),
            ("select * from Pos(10 < speed < 20)", "between"),
            ("select * from Door(open = 1)", "`true` or `false`"),
            ("select * from Pos(speed > 5 || gear = 0)", "write `or`"),
            ("select sum(open) from Door", "case when open then 1"),
            ("select speed ^ 2 from Pos", "Math.pow"),
        ],
    );
}

#[test]
fn an_unknown_name_gets_a_suggestion() {
    check(
        "unknown-field",
        &[
            ("select * from Pos(vehicle = T1)", "write `'T1'`"),
            ("select * from Pos(time > 5)", "current_timestamp"),
            ("select math.abs(speed) from Pos", "write `Math`"),
            ("select speed from pattern [every Pos]", "write `a.speed`"),
        ],
    );
    check("unknown-function", &[("select upper(vehicle) from Pos", "toUpperCase")]);
    check("unknown-type", &[("create schema X(a timestamp)", "epoch milliseconds")]);
    check("annotation", &[("@anticipate(within='soon') create schema X()", "takes a period")]);
}

#[test]
fn an_unsupported_epl_feature_is_named_in_the_error() {
    check(
        "unsupported",
        &[
            ("select Double.isNaN(speed) from Pos", "Java classes"),
            ("select java.lang.Math.abs(speed) from Pos", "Java classes"),
            ("select Math.floorMod(gear, 2) from Pos", "`Math.floorMod`"),
            ("select ts.getHourOfDay() from Pos", "the method `getHourOfDay`"),
            ("select window(speed).average() from Pos#length(2)", "the method `average`"),
            ("select window(speed).sumOf(x => x) from Pos#length(2)", "lambda"),
            ("select speed? from Pos", "dynamic properties"),
            ("select new { a = speed } from Pos", "`new`"),
            ("select cast(vehicle, long, dateformat: 'yyyy') from Pos", "dateformat"),
            ("select * from Pos#time(5 usec)", "microseconds"),
            ("select * from Pos for discrete_delivery", "`for`"),
            ("create expression double twice { x => 2 * x }", "return type"),
            ("select * from Pos output at (*/5, *, *, *, *)", "`output at`"),
            ("select * from Pos output when count_insert > 5", "`output when`"),
            ("create context Day start (0, 9, *, *, *) end (0, 17, *, *, *)", "calendar"),
            ("select (select gear from Pos#keepall group by gear) from Door", "`group by`"),
            ("select prev(p.speed) from Pos#length(2) as p, Door#lastevent", "`prev` in a join"),
            (
                "select median(speed) from Pos#length(2) full outer join Door#lastevent",
                "outer join",
            ),
            ("CONDITION Door -> NOT Pos ACTION new D()", "`NOT`"),
            (
                "create table T(n count(*)); select * from T output snapshot every 2 sec",
                "a table alone",
            ),
            ("create table T(k int primary key); select T[gear] is null from Pos", "its row"),
            ("create table T(n count(*)); on Door update T set n.reset()", "`reset()`"),
            (
                "create table T(n count(*)); create context C partition by vehicle from Pos;
                 context C into table T select count(*) as n from Pos",
                "outside its context",
            ),
        ],
    );
}

#[test]
fn a_valid_but_probably_mistaken_rule_gets_a_warning() {
    check("null-comparison", &[("select * from Pos(speed != null)", "`is not null`")]);
    check("self-comparison", &[("select * from Pos(vehicle = vehicle)", "a.vehicle")]);
    check(
        "mixed-entities",
        &[
            ("select count(*) from Pos group by 1", "one group"),
            ("select * from pattern [every Door -> Pos where timer:within(5)]", "a.vehicle"),
        ],
    );
}

#[test]
fn a_pattern_with_too_many_steps_gets_a_single_error() {
    let rule = format!("select * from pattern [Pos{}]", " -> Pos".repeat(100));
    check("limit", &[(&rule, "64 steps")]);
}

#[test]
fn correct_rules_get_no_diagnostic() {
    check_clean(&[
        "select * from Pos(speed != speed)",
        "select sum(all speed) from Pos",
        "@NoLock select * from Pos",
        "select * from pattern [every a=Door -> Pos(vehicle = a.vehicle) where timer:within(5)]",
        "select * from pattern [every Door(vehicle = 'T1') -> Pos(vehicle = 'T1') where timer:within(5)]",
        "insert into Pair select * from pattern [every a=Door]; select a.open from Pair",
    ]);
}

#[test]
fn a_file_with_no_statement_gets_a_warning() {
    for source in ["", "// select * from Pos;"] {
        let diagnostics = compile(source, &Default::default()).diagnostics;
        assert!(diagnostics[0].render("rules.epl", source).contains("no statements"));
    }
}

#[test]
fn the_vocabulary_has_each_kind_of_word_and_its_window_examples_compile() {
    let words = super::vocabulary();
    for text in ["select", "prior", "avg", "abs", "time_batch", "alarm", "double"] {
        assert!(words.iter().any(|word| word.text == text), "{text} is not offered");
    }
    for word in words.iter().filter(|word| word.kind == super::WordKind::Window) {
        let window = format!("#{}{}", word.text, word.arguments.replace("field", "ts"));
        let source = format!("{SCHEMAS}select count(*) as n from Pos{window}#length(3);");
        let compilation = compile(&source, &Default::default());
        assert!(compilation.program.is_some(), "{window}: {:?}", compilation.diagnostics);
    }
}
