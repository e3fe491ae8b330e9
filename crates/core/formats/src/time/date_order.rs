//! Detects which number of a date is its year, its month and its day.

use std::ops::RangeBounds;

use jiff::civil::Date;

use super::date::{MonthDay, ParsedDate, ShortDate, Zone};
use crate::error::{Ambiguity, Fault, Setting};
use crate::options::{DateOrder, ReadOptions};

/// A year at most this long ago counts as recent. An ambiguous date is more likely recent than old.
const RECENT_YEARS: i32 = 6;

/// If a date's first number is at most this, it may be a month, and does not suggest a year.
const LAST_MONTH: i32 = 12;

/// Infers the order of year, month and day from the dates of one input.
#[derive(Default)]
pub(super) struct DateOrderDetector {
    /// The order that the user has set.
    given: Option<DateOrder>,
    /// The current year, if the caller has given the current time.
    this_year: Option<i32>,
    /// Whether the year is first in dates of three two-digit numbers. `None` until that is known.
    is_year_first: Option<bool>,
    /// The order of day and month in dates that end with the year. `None` until that is known.
    day_month_order: Option<DateOrder>,
    /// The latest date such as `24/06/14` that was seen before the year's position was known.
    latest: Option<ShortDate>,
    /// Whether the evidence on the year's position conflicts: only the last number has changed
    /// between dates, as a day would, yet the dates are recent only if that number is the year.
    has_conflicting_evidence: bool,
}

fn civil_date(year: i32, month: i32, day: i32) -> Option<Date> {
    Date::new(year as i16, month as i8, day as i8).ok()
}

impl DateOrderDetector {
    pub(super) fn new(options: &ReadOptions) -> Self {
        const YEAR_MS: i64 = 31_556_952_000;
        let this_year = options.now.map(|now| 1970 + (now.millis() / YEAR_MS) as i32);
        Self { given: options.date_order, this_year, ..Self::default() }
    }

    /// Whether the current year minus `year` is in `years`. False if the current year is unknown.
    fn has_age_in(&self, year: i32, years: impl RangeBounds<i32>) -> bool {
        self.this_year.is_some_and(|this_year| years.contains(&(this_year - year)))
    }

    fn is_recent(&self, year: i32) -> bool {
        self.has_age_in(year, 0..=RECENT_YEARS)
    }

    /// Whether `year` is more than [`RECENT_YEARS`] ago.
    fn is_old(&self, year: i32) -> bool {
        self.has_age_in(year, RECENT_YEARS + 1..)
    }

    /// The order that the dates so far have shown.
    pub(super) fn detected(&self) -> Option<DateOrder> {
        let year_first = (self.is_year_first == Some(true)).then_some(DateOrder::YearFirst);
        year_first.or(self.day_month_order.filter(|_| self.is_year_first.is_some()))
    }

    /// Whether the year may be first: neither the user nor the column's name (`named`) states
    /// another order.
    pub(super) fn allows_year_first(&self, named: Option<DateOrder>) -> bool {
        self.given.or(named).is_none_or(|order| order == DateOrder::YearFirst)
    }

    /// Whether the user, or else the column's name (`named`), states that the year is first.
    pub(super) fn is_given_year_first(&self, named: Option<DateOrder>) -> bool {
        self.given.or(named) == Some(DateOrder::YearFirst)
    }

    /// Whether the dates so far have settled `ambiguity`.
    pub(super) fn is_resolved(&self, ambiguity: Ambiguity) -> bool {
        match ambiguity {
            Ambiguity::YearOrder => self.is_year_first.is_some(),
            _ => self.day_month_order.is_some(),
        }
    }

    /// At the end of a lookahead, guesses the year's position if no date has shown it. Assumes that
    /// the year is last if it would be old as the first number, or if the last number is a recent
    /// year and dots separate the numbers. Otherwise the position stays unknown.
    pub(super) fn presume_year(&mut self) {
        let Some(date) = self.latest.filter(|_| self.is_year_first.is_none()) else { return };
        let is_last = self.is_old(date.first_year()) && date.last_year() > date.first_year()
            || date.is_dotted && self.is_recent(date.last_year());
        self.is_year_first = (is_last && !self.has_conflicting_evidence).then_some(false);
    }

    /// Turns a written date into a calendar date, and learns the date order from it. `named` is the
    /// order that the column's name gives, and `text` is for messages.
    pub(super) fn resolve_date(
        &mut self,
        written: &ParsedDate<'_>,
        named: Option<DateOrder>,
        text: &str,
    ) -> Result<Date, Fault> {
        let given = self.given.or(named);
        let no_such_day = |part: &str, choices| {
            let predicate = format_args!("is not a date with the {part} first");
            Fault::bad_value(text, predicate).hint(Setting::DateOrder, choices)
        };
        if let Some(short) = written.short
            && self.decide_year_first(short, written, given, text)?
        {
            return civil_date(short.first_year(), short.second, short.third)
                .ok_or_else(|| no_such_day("year", &["dmy", "mdy"]));
        }
        let not_a_date = || Fault::bad_value(text, "is not a date");
        let (day_first, month_first, is_dotted) = match written.day {
            MonthDay::Known { month, day } => {
                return civil_date(written.year, month, day).ok_or_else(not_a_date);
            }
            MonthDay::Pair { first, second, is_dotted } => (
                civil_date(written.year, second, first),
                civil_date(written.year, first, second),
                is_dotted,
            ),
        };
        let known = given.filter(|it| *it != DateOrder::YearFirst).or(self.day_month_order);
        let (order, date) = match (known, day_first, month_first) {
            (_, None, None) => return Err(not_a_date()),
            (_, Some(date), Some(swapped)) if date == swapped => return Ok(date),
            (Some(order @ DateOrder::MonthFirst), _, date) => {
                (order, date.ok_or_else(|| no_such_day("month", &["dmy"]))?)
            }
            (Some(order), date, _) => (order, date.ok_or_else(|| no_such_day("day", &["mdy"]))?),
            (None, None, Some(date)) => (DateOrder::MonthFirst, date),
            // No country that writes dates with dots starts them with the month.
            (None, Some(date), swapped) if swapped.is_none() || is_dotted => {
                (DateOrder::DayFirst, date)
            }
            (None, Some(_), _) => {
                let predicate = "may have the day or the month first";
                let fault = Fault::look_ahead(Ambiguity::DayOrder, text, predicate);
                let choices = &["dmy", "mdy", "ymd"][..2 + usize::from(written.short.is_some())];
                return Err(fault.hint(Setting::DateOrder, choices));
            }
        };
        self.day_month_order = Some(order);
        if written.short.is_none_or(|short| short.first > LAST_MONTH || short.second > LAST_MONTH) {
            self.is_year_first.get_or_insert(false);
        }
        Ok(date)
    }

    /// Decides whether the year is first in a date such as `24/06/14`, and remembers what the date
    /// shows for later ones. Fails if only later rows can tell.
    fn decide_year_first(
        &mut self,
        date: ShortDate,
        written: &ParsedDate<'_>,
        given: Option<DateOrder>,
        text: &str,
    ) -> Result<bool, Fault> {
        match (given, written.day) {
            (Some(order), _) => return Ok(order == DateOrder::YearFirst),
            (None, MonthDay::Known { .. }) => return Ok(false),
            (None, _) if matches!(written.zone, Zone::Quarters(_)) => return Ok(true),
            (None, _) => {}
        }
        if let Some(known) = self.is_year_first {
            return Ok(known);
        }
        let previous = self.latest.replace(date).unwrap_or(date);
        let year_first = civil_date(date.first_year(), date.second, date.third);
        let year_last = civil_date(date.last_year(), date.second, date.first);
        let is_past_as_last = self.has_age_in(date.last_year(), 0..);
        let is_future_as_first = self.has_age_in(date.first_year(), ..0);
        // Decide whether a date such as `24-03-09` starts with its year. Days change more often
        // than years, so if just one of the first and third numbers differs from the previous
        // date's, it is probably the day. The other arms check which order gives a valid and
        // plausible date.
        self.is_year_first = match (date.first == previous.first, date.third == previous.third) {
            (false, true) => Some(false),
            _ if date.first <= LAST_MONTH => return Ok(false),
            _ if year_first.is_some() != year_last.is_some() => Some(year_first.is_some()),
            _ if year_first == year_last => return Ok(false),
            _ if date.is_dotted && date.first < date.third && is_past_as_last => Some(false),
            _ if self.has_age_in(date.first_year(), ..-1) => Some(false),
            _ if is_future_as_first && !self.is_old(date.last_year()) => Some(false),
            (true, false) if self.is_old(date.first_year()) && self.is_recent(date.last_year()) => {
                self.has_conflicting_evidence = true;
                None
            }
            (true, false) => Some(true),
            _ => None,
        };
        self.is_year_first.ok_or_else(|| {
            Fault::look_ahead(Ambiguity::YearOrder, text, "may have the day or the year first")
                .hint(Setting::DateOrder, &["dmy", "ymd"])
        })
    }
}
