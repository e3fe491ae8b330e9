//! The values and parsers of flags that several commands share.

use std::time::Duration;

use clap::ValueEnum;

// The values of `--forecasts`.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum ForecastFilter {
    /// Print no forecasts
    Off,
    /// Print each attempt's first forecast that reaches the threshold, and later its outcome
    First,
    /// Print a forecast whenever an attempt opens or advances without firing, and every outcome
    All,
}

/// Parses `90s`, `10 min`, `2h` and the like. A bare number is seconds.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    const HINT: &str = "write it like 90s, 10min or 2h";
    let text = text.trim();
    let unit = if text.parse::<f64>().is_ok() { "s" } else { "" };
    match humantime::parse_duration(&format!("{text}{unit}")) {
        Ok(Duration::ZERO) => Err(format!("it must be longer than zero; {HINT}")),
        Ok(duration) => Ok(duration),
        Err(error) => Err(format!("{error}; {HINT}")),
    }
}

/// Parses a date, a time, epoch milliseconds, or a period before now, into epoch milliseconds.
pub(crate) fn parse_time(text: &str) -> Result<i64, &'static str> {
    let text = text.trim();
    let instant = || text.parse::<jiff::Timestamp>().ok();
    let in_utc = || jiff::tz::Offset::UTC.to_timestamp(text.parse().ok()?).ok();
    let ago = || {
        let period = humantime::parse_duration(text.trim_end_matches("ago").trim_end()).ok()?;
        jiff::Timestamp::now().checked_sub(period).ok()
    };
    let written = || instant().or_else(in_utc).or_else(ago).map(jiff::Timestamp::as_millisecond);
    let time_ms = text.parse().ok().or_else(written);
    time_ms.ok_or("write it like 2026-03-01T08:00:00Z, 2026-03-01, 1772352000000 or 2h")
}

/// Parses the `NAME=VALUE` of `--set`.
pub(crate) fn parse_setting(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_write_them() {
        let cases = [("90s", 90.0), ("10 min", 600.0), ("2h", 7200.0), ("45", 45.0), ("0.5", 0.5)];
        for (text, seconds) in cases {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs_f64(seconds)), "{text}");
        }
        for text in ["", "0", "0s", "-5", "soon", "3 parsecs", "inf", "99999999999999999999"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_time_may_be_written_in_several_ways() {
        for text in ["2026-03-01", "2026-03-01 00:00", "2026-03-01T01:00:00+01:00", "1772323200000"]
        {
            assert_eq!(parse_time(text), Ok(1_772_323_200_000), "{text}");
        }
        let two_hours_ago = parse_time("2h ago").unwrap();
        assert!((7_200_000..7_800_000).contains(&(portent_bus::now_ms() - two_hours_ago)));
        assert!(parse_time("yesterday").is_err() && parse_time("2026-02-30").is_err());
    }
}
