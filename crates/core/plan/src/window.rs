//! Data windows: which rows a rule holds, and when they expire.

use portent_event::{Period, Timestamp};

use crate::expr::Expr;

/// The windows on one stream.
#[derive(Clone, Debug, Default)]
pub struct DataWindows {
    /// The keys of `#groupwin`, without the fields that have become the rule's key.
    pub group_by: Vec<Expr>,
    /// The windows, whose union holds the rows. There is more than one only with `retain-union`.
    pub buffers: Vec<WindowBuffer>,
}

/// The intersection of several windows: a row is held only while every one of them would hold it.
#[derive(Clone, Debug, Default)]
pub struct WindowBuffer {
    /// The sliding windows. If this is empty and there is no `batch`, the window is `#keepall`.
    pub policies: Vec<ExpiryPolicy>,
    /// The batch window, if any. It releases its rows together, and they expire when the next batch
    /// is released.
    pub batch: Option<BatchWindow>,
}

/// A sliding window's rule for which rows it holds.
#[derive(Clone, Debug)]
pub enum ExpiryPolicy {
    /// `#length`: the newest rows, up to this number.
    Length(usize),
    /// `#time`: the rows that are younger than this.
    Time(Period),
    /// `#ext_timed`: like `Time`, by a timestamp that is read from the rows.
    ExternalTime(Expr, Period),
    /// `#time_accum`: all rows expire once none has arrived for this long.
    Inactivity(Period),
    /// `#firstlength`: the first rows, up to this number.
    FirstLength(usize),
    /// `#firsttime`: the rows that arrive within this period of the window's start.
    FirstTime(Period),
    /// `#unique`: the newest row for each value of these keys.
    Unique(Vec<Expr>),
    /// `#firstunique`: the first row for each value of these keys.
    FirstUnique(Vec<Expr>),
    /// `#sort`: the rows that sort first, up to this number.
    Sort(usize, Vec<SortKey>),
}

/// One key of a sort order.
#[derive(Clone, Debug)]
pub struct SortKey {
    /// The value that is compared.
    pub value: Expr,
    /// Whether greater values come first.
    pub descending: bool,
}

/// A tumbling window, which ends each batch by count, by time, or by whichever comes first.
#[derive(Clone, Debug, Default)]
pub struct BatchWindow {
    /// The number of rows that completes a batch.
    pub length: Option<usize>,
    /// A batch's duration. With `length` set, it counts from the end of the previous batch.
    /// Otherwise batches end at fixed intervals from `origin`.
    pub period: Option<Period>,
    /// An instant at which a batch ends; the others end whole periods before or after it. With
    /// `None`, the first row's time.
    pub origin: Option<Timestamp>,
    /// For an externally timed batch, the expression that gives a row's time in place of the clock.
    pub clock: Option<Expr>,
    /// Whether an empty batch is released too.
    pub force_update: bool,
    /// Whether the first batch starts with the rule, rather than with the first row.
    pub start_eager: bool,
}

impl ExpiryPolicy {
    /// The expressions that the policy evaluates on rows.
    pub fn exprs(&self) -> Vec<&Expr> {
        match self {
            Self::ExternalTime(clock, _) => vec![clock],
            Self::Unique(keys) | Self::FirstUnique(keys) => keys.iter().collect(),
            Self::Sort(_, keys) => keys.iter().map(|key| &key.value).collect(),
            Self::Length(_) | Self::FirstLength(_) => Vec::new(),
            Self::Time(_) | Self::Inactivity(_) | Self::FirstTime(_) => Vec::new(),
        }
    }

    /// After how long the policy expires a row, if it does so by time.
    pub fn period(&self) -> Option<Period> {
        match self {
            Self::Time(period) | Self::Inactivity(period) | Self::ExternalTime(_, period) => {
                Some(*period)
            }
            Self::Length(_) | Self::FirstLength(_) | Self::FirstTime(_) => None,
            Self::Unique(_) | Self::FirstUnique(_) | Self::Sort(..) => None,
        }
    }

    /// Whether the passing of time alone can empty the window, with no further event.
    pub fn empties_with_time(&self) -> bool {
        match self {
            Self::Time(_) | Self::Inactivity(_) => true,
            Self::Length(_) | Self::ExternalTime(..) | Self::Unique(_) | Self::Sort(..) => false,
            Self::FirstLength(_) | Self::FirstTime(_) | Self::FirstUnique(_) => false,
        }
    }

    /// Whether every row expires once enough time has passed or enough rows have followed it.
    pub fn expires_every_row(&self) -> bool {
        match self {
            Self::Length(_) | Self::Time(_) | Self::ExternalTime(..) | Self::Inactivity(_) => true,
            Self::FirstLength(_) | Self::FirstTime(_) | Self::FirstUnique(_) => false,
            Self::Unique(_) | Self::Sort(..) => false,
        }
    }

    /// Whether the window holds one row for each value of some keys, so that `@limit(keys)` caps its
    /// rows.
    pub fn holds_row_per_key(&self) -> bool {
        match self {
            Self::Unique(_) | Self::FirstUnique(_) => true,
            Self::Length(_) | Self::Time(_) | Self::ExternalTime(..) | Self::Inactivity(_) => false,
            Self::FirstLength(_) | Self::FirstTime(_) | Self::Sort(..) => false,
        }
    }

    /// Whether the window starts a timer when it is created, before any row arrives.
    pub fn starts_timer(&self) -> bool {
        match self {
            Self::FirstTime(_) => true,
            Self::Length(_) | Self::Time(_) | Self::ExternalTime(..) | Self::Inactivity(_) => false,
            Self::FirstLength(_) | Self::Unique(_) | Self::FirstUnique(_) | Self::Sort(..) => false,
        }
    }

    /// Whether rows leave in their order of arrival, if they leave at all.
    pub fn expires_oldest_first(&self) -> bool {
        match self {
            Self::Length(_) | Self::Time(_) | Self::ExternalTime(..) | Self::Inactivity(_) => true,
            Self::FirstLength(_) | Self::FirstTime(_) | Self::FirstUnique(_) => true,
            Self::Unique(_) | Self::Sort(..) => false,
        }
    }

    /// Whether the rows have an order that `prev` can read.
    pub fn supports_prev(&self) -> bool {
        match self {
            Self::Length(_) | Self::Time(_) | Self::ExternalTime(..) | Self::Inactivity(_) => true,
            Self::FirstLength(_) | Self::FirstTime(_) | Self::Sort(..) => true,
            Self::Unique(_) | Self::FirstUnique(_) => false,
        }
    }
}

impl DataWindows {
    /// The policies of all buffers.
    pub fn policies(&self) -> impl Iterator<Item = &ExpiryPolicy> {
        self.buffers.iter().flat_map(|buffer| &buffer.policies)
    }

    /// The batch window, if there is one. A stream has one at most.
    pub fn batch(&self) -> Option<&BatchWindow> {
        self.buffers.first()?.batch.as_ref()
    }
}

/// `prior(back, value)`: a value from an earlier row, whatever the window holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Prior {
    /// How many rows before the current one the value comes from.
    pub back: usize,
    /// The expression that is evaluated on each row, and remembered for later rows.
    pub value: Expr,
    /// The slot of the current row that gets the earlier value.
    pub slot: usize,
}
