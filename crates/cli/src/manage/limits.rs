//! `portent rules status`: lists the rules that have reached a limit.

use std::io;

use portent_proto::control::v1::LimitedRule;
use serde_json::json;

use crate::report::{Columns, ListFormat, counted, printable, timestamp_ms, write_json};

pub(super) fn print(rules: &[LimitedRule], format: ListFormat) -> io::Result<()> {
    let mut out = io::stdout();
    if rules.is_empty() {
        eprintln!("no rule has reached a limit");
    }
    if let ListFormat::Jsonl = format {
        return rules.iter().try_for_each(|rule| write_json(&mut out, &to_json(rule)));
    }
    let headings = ["set", "rule", "status", "evicted keys", "evicted attempts"];
    Columns::new(headings).write(&mut out, rules.iter().map(table_cells))?;
    for LimitedRule { rule_set, rule, suspensions, .. } in rules {
        if let Some(first) = suspensions.iter().min_by_key(|suspension| suspension.time_ms) {
            let time = timestamp_ms(first.time_ms);
            let text =
                format!("`{rule}` of `{rule_set}` was suspended at {time}: {}", first.reason);
            eprintln!("{}", printable(&text));
        }
    }
    Ok(())
}

fn table_cells(rule: &LimitedRule) -> [String; 5] {
    let status = match rule.suspensions.len() as u64 {
        0 => "running".to_owned(),
        partitions => format!("suspended in {}", counted(partitions, "partition")),
    };
    let [keys, attempts] = [rule.evicted_keys, rule.evicted_attempts].map(|n| n.to_string());
    [rule.rule_set.clone(), rule.rule.clone(), status, keys, attempts]
}

fn to_json(rule: &LimitedRule) -> serde_json::Value {
    let suspensions = rule.suspensions.iter().map(|since| {
        json!({ "partition": since.partition, "time": since.time_ms, "reason": since.reason })
    });
    json!({
        "set": rule.rule_set,
        "rule": rule.rule,
        "evicted_keys": rule.evicted_keys,
        "evicted_attempts": rule.evicted_attempts,
        "suspensions": Vec::from_iter(suspensions),
    })
}
