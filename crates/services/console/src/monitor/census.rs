//! Compares the types and fields that devices send with those that the rules read. Each matcher
//! partition reports its counts of these, called a census.
//!
//! A type may be rare and a field optional, and devices send much that has no rule yet. So a
//! missing name is a *problem* (a health condition) only while a misspelling of it arrives. Other
//! differences are *notes*, which are only displayed.

use std::collections::{BTreeMap, BTreeSet};

use portent_formats::{is_misspelling, nearest_name};
use portent_proto::CENSUS_MAX_READINGS;
use portent_proto::control::v1::{Applied, BadField, MissingField, ReadType};
use portent_runtime::health::HealthCondition;

use super::problem::HealthProblem;

/// A type that no rule reads is forgotten this long after its last reading.
const UNREAD_TYPE_EXPIRY_MS: i64 = 24 * 3_600_000;

/// The most names in one message, and the most notes of one kind.
const MAX_LISTED: usize = 5;

/// The censuses of all partitions, merged.
#[derive(Default)]
pub(super) struct MergedCensus {
    /// The event types that rules read, each with counts of its readings and its missing fields.
    read: Vec<ReadType>,
    /// The types that arrive and that no rule reads, each with whether any set has a schema for it.
    unread: BTreeMap<String, bool>,
}

/// Merges one partition's counts for an event type into `total`. A field is missing only if it is
/// missing in every partition that has had readings.
fn add(total: &mut ReadType, part: &ReadType) {
    match (total.readings, part.readings) {
        (_, 0) => {}
        (0, _) => total.missing.clone_from(&part.missing),
        _ => total.missing.retain(|field| part.missing.contains(field)),
    }
    for field in &part.bad {
        match total.bad.iter_mut().find(|known| known.name == field.name) {
            Some(known) => known.values += field.values,
            None => total.bad.push(field.clone()),
        }
    }
    total.readings += part.readings;
    total.undeclared.extend(part.undeclared.iter().cloned());
}

/// Joins the first [`MAX_LISTED`] distinct items with commas, in sorted order.
fn list(items: impl IntoIterator<Item = String>) -> String {
    let mut items = Vec::from_iter(BTreeSet::from_iter(items));
    if items.len() > MAX_LISTED {
        items.splice(MAX_LISTED.., ["and more".to_owned()]);
    }
    items.join(", ")
}

fn quoted(name: &String) -> String {
    format!("`{name}`")
}

/// The name that most resembles the missing `field`, among the fields that arrive in readings of
/// `ty` but are not in its schema.
fn nearest<'t>(ty: &'t ReadType, field: &MissingField) -> Option<&'t str> {
    nearest_name(ty.undeclared.iter().map(String::as_str), &field.name)
}

impl MergedCensus {
    pub(super) fn merge(reports: &[Applied], now_ms: i64) -> Self {
        let (mut read, mut unread) = (BTreeMap::new(), BTreeMap::new());
        for census in reports.iter().filter_map(|report| report.censuses.last()) {
            for part in &census.read {
                let total = read.entry((&part.rule_set, &part.name));
                total.and_modify(|total| add(total, part)).or_insert_with(|| part.clone());
            }
            let recent =
                census.unread.iter().filter(|it| now_ms - it.arrival_ms < UNREAD_TYPE_EXPIRY_MS);
            unread.extend(recent.map(|it| (it.name.clone(), it.is_declared)));
        }
        Self { read: read.into_values().collect(), unread }
    }

    /// The types that a rule reads and that have had no readings.
    fn missing_types(&self) -> impl Iterator<Item = &ReadType> {
        self.read.iter().filter(|ty| ty.readings == 0)
    }

    /// Each field that never arrives, with its type, and with the misspelling that arrives instead,
    /// if any.
    fn missing_fields(&self) -> impl Iterator<Item = (&ReadType, &MissingField, Option<&String>)> {
        self.read.iter().flat_map(|ty| {
            ty.missing.iter().map(move |field| {
                (ty, field, ty.undeclared.iter().find(|it| is_misspelling(it, &field.name)))
            })
        })
    }

    /// A health condition for each missing type or field of which a misspelling arrives.
    pub(super) fn problems(&self) -> Vec<HealthProblem> {
        let types = self.missing_types().filter_map(|ReadType { rule_set, name, rule, .. }| {
            let mut undeclared = self.unread.iter().filter(|(_, is_declared)| !**is_declared);
            let (sent, _) = undeclared.find(|(sent, _)| is_misspelling(sent, name))?;
            let text = format!(
                "gets `{sent}` readings, which no rule reads, while `{rule}` of `{rule_set}` has had \
                 no `{name}`: correct the name, or if both are meant, declare a schema for `{sent}`"
            );
            Some(HealthProblem::of_rule(HealthCondition::ReadingsUnread, rule_set, rule, text))
        });
        let fields = self.missing_fields().filter_map(|(ty, MissingField { name, rule }, sent)| {
            let (sent, ReadType { rule_set, name: ty, .. }) = (sent?, ty);
            let text = format!(
                "gets `{ty}` readings with `{sent}` and never with `{name}`, which `{rule}` of \
                 `{rule_set}` reads: correct the name, or if both are meant, declare `{sent}` too"
            );
            Some(HealthProblem::of_rule(HealthCondition::FieldNeverArrives, rule_set, rule, text))
        });
        types.chain(fields).collect()
    }

    /// Describes the differences that do not raise a health condition. A type or field that never
    /// arrives is mentioned only if an unknown name does arrive, which the device may be sending in
    /// its place.
    pub(super) fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if !self.unread.is_empty() {
            let missing =
                list(self.missing_types().map(|ReadType { rule_set, name, rule, .. }| {
                    format!("`{name}` for `{rule}` of `{rule_set}`")
                }));
            let unread = list(self.unread.keys().map(quoted));
            notes.push(match &*missing {
                "" => format!("gets readings that no rule reads: {unread}"),
                _ => format!("gets readings that no rule reads: {unread}; it has had no {missing}"),
            });
        }
        let unexplained = self.missing_fields().filter(|(ty, field, sent)| {
            let is_nested = nearest(ty, field).is_some_and(|path| path.contains('.'));
            let has_enough_readings =
                ty.readings >= CENSUS_MAX_READINGS && !ty.undeclared.is_empty();
            sent.is_none() && (has_enough_readings || is_nested)
        });
        notes.extend(unexplained.take(MAX_LISTED).map(|(ty, field @ MissingField { name, rule }, _)| {
            let suggestion = nearest(ty, field).map(|it| format!("; did you mean `{it}`?"));
            let ReadType { rule_set, name: ty, undeclared, .. } = ty;
            format!(
                "has had no `{ty}` reading with `{name}`, which `{rule}` of `{rule_set}` reads; they \
                 have {}, which the schema lacks{}",
                list(undeclared.iter().map(quoted)),
                suggestion.unwrap_or_default()
            )
        }));
        let bad = self.read.iter().flat_map(|ty| ty.bad.iter().map(move |field| (ty, field)));
        notes.extend(bad.take(MAX_LISTED).map(|(ty, BadField { values, cause, .. })| {
            let ReadType { rule_set, name, .. } = ty;
            format!(
                "has read {values} or more bad values of `{name}` as null for `{rule_set}`: {cause}"
            )
        }));
        notes
    }
}

#[cfg(test)]
mod tests {
    use portent_proto::control::v1::{self as control, UnreadType};

    use super::*;

    /// The report of a partition in which the rule `hot` reads the field `celsius` of
    /// `Temperature`.
    fn partition(readings: u32, has_field: bool, undeclared: &[&str], unread: &[&str]) -> Applied {
        let (name, rule) = ("celsius".to_owned(), "hot".to_owned());
        let is_missing = readings > 0 && !has_field;
        let read = vec![ReadType {
            name: "Temperature".to_owned(),
            rule: rule.clone(),
            readings,
            missing: Vec::from_iter(is_missing.then_some(MissingField { name, rule })),
            undeclared: undeclared.iter().map(|it| (*it).to_owned()).collect(),
            ..ReadType::default()
        }];
        let unread =
            unread.iter().map(|it| UnreadType { name: (*it).to_owned(), ..Default::default() });
        let censuses = vec![control::Census { read, unread: unread.collect() }];
        Applied { censuses, ..Applied::default() }
    }

    /// How many problems, and how many notes, the partitions' reports give when merged.
    fn counts(partitions: &[Applied]) -> (usize, usize) {
        let census = MergedCensus::merge(partitions, 0);
        (census.problems().len(), census.notes().len())
    }

    #[test]
    fn a_misspelt_type_is_a_problem_only_while_no_partition_gets_the_correct_name() {
        let of_type = |name| partition(0, false, &[], &[name]);
        assert_eq!(counts(&[of_type("Temprature")]), (1, 1));
        assert_eq!(counts(&[of_type("Temprature"), partition(1, true, &[], &[])]), (0, 1));
        assert_eq!(counts(&[of_type("Position"), of_type("Temperature2")]), (0, 1));
        assert!(
            MergedCensus::merge(&[of_type("Temprature")], UNREAD_TYPE_EXPIRY_MS)
                .problems()
                .is_empty()
        );
    }

    #[test]
    fn a_name_with_a_different_first_letter_is_not_a_misspelling() {
        let mut of_type = partition(0, false, &[], &["Activated"]);
        of_type.censuses[0].read[0].name = "Deactivated".to_owned();
        assert_eq!(counts(&[of_type]), (0, 1));
        let mut of_field = partition(1, false, &["latitude"], &[]);
        of_field.censuses[0].read[0].missing[0].name = "altitude".to_owned();
        assert_eq!(counts(&[of_field]), (0, 0));
        assert_eq!(counts(&[partition(0, false, &[], &["temprature"])]), (1, 1));
    }

    #[test]
    fn a_misspelt_field_is_a_problem_but_an_absent_optional_field_is_not_reported() {
        let lacking = |readings, undeclared| partition(readings, false, undeclared, &[]);
        assert_eq!(counts(&[lacking(0, &[]), lacking(1, &["celcius"])]), (1, 0));
        assert_eq!(counts(&[lacking(1, &["celcius"]), partition(1, true, &[], &[])]), (0, 0));
        assert_eq!(counts(&[lacking(1_000, &["degrees"])]), (0, 1));
        assert_eq!(counts(&[lacking(1_000, &[])]), (0, 0));
    }
}
