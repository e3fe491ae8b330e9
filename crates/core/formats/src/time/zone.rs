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

/// Abbreviations that have one offset in the zone database or in nearly all use, with that offset
/// in minutes.
const CERTAIN: [(&str, i32); 36] = [
    ("ACDT", 630),
    ("ACST", 570),
    ("ADT", -180),
    ("AEDT", 660),
    ("AEST", 600),
    ("AKDT", -480),
    ("AKST", -540),
    ("AWST", 480),
    ("BRT", -180),
    ("BST", 60),
    ("CAT", 120),
    ("CDT", -300),
    ("CEST", 120),
    ("CET", 60),
    ("EAT", 180),
    ("EDT", -240),
    ("EEST", 180),
    ("EET", 120),
    ("EST", -300),
    ("HKT", 480),
    ("HST", -600),
    ("JST", 540),
    ("KST", 540),
    ("MDT", -360),
    ("MESZ", 120),
    ("MEZ", 60),
    ("MSK", 180),
    ("MST", -420),
    ("NZDT", 780),
    ("NZST", 720),
    ("PDT", -420),
    ("PST", -480),
    ("SAST", 120),
    ("SGT", 480),
    ("WEST", 60),
    ("WET", 0),
];

/// Abbreviations that are widely used for several zones.
const SHARED: [&str; 3] = ["AST", "CST", "IST"];

pub(super) fn is_abbreviation(word: &str) -> bool {
    SHARED.contains(&word) || CERTAIN.iter().any(|(name, _)| *name == word)
}

/// The offset that an abbreviation stands for at a local time. The user's `zone` takes precedence
/// over the table.
pub(super) fn offset_of(name: &str, local: DateTime, zone: Option<&TimeZone>) -> Option<Offset> {
    let in_zone = zone.and_then(|zone| {
        let offsets = match zone.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Unambiguous { offset } => [offset; 2],
            AmbiguousOffset::Fold { before, after } | AmbiguousOffset::Gap { before, after } => {
                [before, after]
            }
        };
        offsets.into_iter().find(|offset| {
            offset
                .to_timestamp(local)
                .is_ok_and(|it| zone.to_offset_info(it).abbreviation() == name)
        })
    });
    let certain = || {
        let (_, minutes) = CERTAIN.iter().find(|(known, _)| *known == name)?;
        Offset::from_seconds(minutes * 60).ok()
    };
    in_zone.or_else(certain).or_else(|| zone?.to_fixed_offset().ok())
}
