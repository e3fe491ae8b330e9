//! Time zones: parsing the user's option, and abbreviations such as `CEST`.

use std::str::FromStr;

use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use super::date::parse_offset;
use crate::error::InvalidOption;
use crate::options;

impl FromStr for options::TimeZone {
    type Err = InvalidOption;

    fn from_str(text: &str) -> Result<Self, InvalidOption> {
        let expected = "a zone such as Europe/Stockholm, or an offset such as +01:00";
        let zone = match parse_offset(text) {
            Some(offset) => offset.to_time_zone(),
            None => TimeZone::get(text).map_err(|_| InvalidOption { expected })?,
        };
        if zone.is_unknown() { Err(InvalidOption { expected }) } else { Ok(Self(zone)) }
    }
}

/// Abbreviations that nearly always mean one UTC offset, grouped by that offset in minutes.
const UNAMBIGUOUS: [(i32, &[&str]); 20] = [
    (-600, &["HST"]),
    (-540, &["AKST"]),
    (-480, &["AKDT", "PST"]),
    (-420, &["MST", "PDT"]),
    (-360, &["MDT"]),
    (-300, &["CDT", "EST"]),
    (-240, &["EDT"]),
    (-180, &["ADT", "BRT"]),
    (0, &["WET"]),
    (60, &["BST", "CET", "MEZ", "WEST"]),
    (120, &["CAT", "CEST", "EET", "MESZ", "SAST"]),
    (180, &["EAT", "EEST", "MSK"]),
    (480, &["AWST", "HKT", "SGT"]),
    (540, &["JST", "KST"]),
    (570, &["ACST"]),
    (600, &["AEST"]),
    (630, &["ACDT"]),
    (660, &["AEDT"]),
    (720, &["NZST"]),
    (780, &["NZDT"]),
];

/// Abbreviations that are widely used for several zones.
const AMBIGUOUS: [&str; 3] = ["AST", "CST", "IST"];

/// Whether `word` is a known time zone abbreviation, such as `CEST`.
pub(super) fn is_abbreviation(word: &str) -> bool {
    AMBIGUOUS.contains(&word) || UNAMBIGUOUS.iter().any(|(_, names)| names.contains(&word))
}

/// The offset that an abbreviation stands for at a local time. Its meaning in the user's `zone`
/// takes precedence over [`UNAMBIGUOUS`].
pub(super) fn offset_of(name: &str, local: DateTime, zone: Option<&TimeZone>) -> Option<Offset> {
    let in_zone = zone.and_then(|zone| {
        let offsets = match zone.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Unambiguous { offset } => [offset; 2],
            AmbiguousOffset::Fold { before, after } | AmbiguousOffset::Gap { before, after } => {
                [before, after]
            }
        };
        offsets.into_iter().find(|offset| {
            let instant = offset.to_timestamp(local);
            instant.is_ok_and(|it| zone.to_offset_info(it).abbreviation() == name)
        })
    });
    let certain = || {
        let (minutes, _) = UNAMBIGUOUS.iter().find(|(_, names)| names.contains(&name))?;
        Offset::from_seconds(minutes * 60).ok()
    };
    in_zone.or_else(certain).or_else(|| zone?.to_fixed_offset().ok())
}
