//! A progress bar on standard error, for long runs on a terminal.

use std::cell::Cell;
use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// The bar appears only after this long, so short runs show none.
const REVEAL_DELAY: Duration = Duration::from_secs(1);

/// A progress bar. It counts the source's bytes, so it is also right for a compressed file.
pub(super) struct InputProgress {
    bar: ProgressBar,
    bytes_read: Arc<AtomicU64>,
    /// Whether the bar is still hidden, waiting for [`REVEAL_DELAY`] to pass.
    is_pending: Cell<bool>,
    output_is_terminal: bool,
}

impl InputProgress {
    pub(super) fn new(size: Option<u64>, bytes_read: Arc<AtomicU64>) -> Self {
        let template = match size {
            Some(_) => "{wide_bar} {percent:>3}%  {bytes_per_sec}  {eta} left",
            None => "{spinner} {bytes} read  {bytes_per_sec}",
        };
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        Self {
            bar: ProgressBar::with_draw_target(size, ProgressDrawTarget::hidden())
                .with_style(style),
            bytes_read,
            is_pending: Cell::new(io::stderr().is_terminal()),
            output_is_terminal: io::stdout().is_terminal(),
        }
    }

    /// Updates the bar's position, and reveals the bar once the run has lasted long enough.
    pub(super) fn refresh(&self) {
        self.bar.set_position(self.bytes_read.load(Ordering::Relaxed));
        if self.is_pending.get() && self.bar.elapsed() >= REVEAL_DELAY {
            self.is_pending.set(false);
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
            self.bar.tick();
        }
    }

    /// Hides the bar while `print` runs, so that the bar does not garble its text.
    pub(super) fn hide_while<T>(&self, print: impl FnOnce() -> T) -> T {
        if self.bar.is_hidden() { print() } else { self.bar.suspend(print) }
    }

    /// As [`Self::hide_while`], for a `print` that writes to standard output. If that is
    /// redirected, the bar cannot garble it, and so stays visible.
    pub(super) fn hide_from_output<T>(&self, print: impl FnOnce() -> T) -> T {
        if self.output_is_terminal { self.hide_while(print) } else { print() }
    }
}

impl Drop for InputProgress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
