//! Draws the report's charts in SVG.

use std::fmt::Write;

/// The space left of the plot, in pixels like the other margins.
const LEFT_MARGIN: f64 = 64.0;
const RIGHT_MARGIN: f64 = 12.0;
const TOP_MARGIN: f64 = 22.0;
const BOTTOM_MARGIN: f64 = 36.0;

/// Escapes text for HTML.
pub(super) fn escaped(text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    text.replace('"', "&quot;").replace('\'', "&#39;")
}

pub(super) struct Axis {
    pub(super) title: String,
    pub(super) low: f64,
    pub(super) high: f64,
    pub(super) format_tick: fn(f64) -> String,
}

/// A chart that is being drawn. Its width and height are in pixels.
pub(super) struct Chart {
    x: Axis,
    y: Axis,
    width: f64,
    height: f64,
    /// How many strips (rows of tick marks, such as alarm times) lie between plot and x axis.
    strips: usize,
    /// The SVG elements drawn so far.
    body: String,
}

/// The height of one strip (a row of short vertical lines below the plot), in pixels.
const STRIP: f64 = 14.0;

impl Axis {
    pub(super) fn new(title: impl Into<String>, low: f64, high: f64) -> Self {
        let (low, high) = match high - low {
            width if width > 0.0 && width.is_finite() => (low, high),
            _ if low.is_finite() => (low - 0.5, low + 0.5),
            _ => (0.0, 1.0),
        };
        // Round tick labels to four significant digits.
        let format_tick = |value: f64| format!("{value:.3e}").parse().unwrap_or(value).to_string();
        Self { title: title.into(), low, high, format_tick }
    }

    /// A value's position on the axis, from 0 to 1.
    fn fraction_of(&self, value: f64) -> f64 {
        ((value - self.low) / (self.high - self.low)).clamp(0.0, 1.0)
    }

    /// The values that are labelled on the axis: both ends and the middle.
    fn ticks(&self) -> [f64; 3] {
        [self.low, self.low.midpoint(self.high), self.high]
    }
}

impl Chart {
    pub(super) fn new(x: Axis, y: Axis, (width, height): (f64, f64), strips: usize) -> Self {
        Self { x, y, width, height, strips, body: String::new() }
    }

    pub(super) fn pixel_x(&self, x: f64) -> i32 {
        (LEFT_MARGIN + self.x.fraction_of(x) * (self.width - LEFT_MARGIN - RIGHT_MARGIN)).round()
            as i32
    }

    pub(super) fn pixel_y(&self, y: f64) -> i32 {
        (self.floor() - self.y.fraction_of(y) * (self.floor() - TOP_MARGIN)).round() as i32
    }

    /// The pixel row of the plot's lower edge.
    fn floor(&self) -> f64 {
        self.height - BOTTOM_MARGIN - STRIP * self.strips as f64
    }

    /// Adds an SVG `<path>` element with this CSS class and these drawing commands.
    fn path(&mut self, class: &str, commands: impl Iterator<Item = String>) {
        _ = write!(self.body, r#"<path class="{class}" d="{}"/>"#, String::from_iter(commands));
    }

    /// Draws a line through the points. Keeps only the first, last, lowest and highest in each
    /// pixel column, so that a long series stays small.
    pub(super) fn line(&mut self, class: &str, points: impl Iterator<Item = (f64, f64)>) {
        let mut pixels: Vec<_> = points.map(|(x, y)| (self.pixel_x(x), self.pixel_y(y))).collect();
        pixels.sort_by_key(|&(column, _)| column);
        let mut kept = Vec::new();
        for same in pixels.chunk_by(|a, b| a.0 == b.0) {
            kept.extend([same.first(), same.iter().min(), same.iter().max(), same.last()]);
        }
        kept.dedup();
        let steps = kept.into_iter().flatten().enumerate();
        let commands =
            steps.map(|(n, (x, y))| format!("{}{x} {y}", if n == 0 { 'M' } else { 'L' }));
        self.path(class, commands);
    }

    pub(super) fn draw_dots(&mut self, class: &str, points: impl Iterator<Item = (f64, f64)>) {
        let pixels = distinct(points.map(|(x, y)| (self.pixel_x(x), self.pixel_y(y))));
        self.path(&format!("dots {class}"), pixels.map(|(x, y)| format!("M{x} {y}h0")));
    }

    /// Shades intervals of the x axis, over the chart's full height.
    pub(super) fn bands(&mut self, intervals: impl Iterator<Item = (f64, f64)>) {
        let columns = distinct(intervals.map(|(from, to)| (self.pixel_x(from), self.pixel_x(to))));
        let floor = self.height - BOTTOM_MARGIN;
        let band =
            |(a, b): (i32, i32)| format!("M{} {TOP_MARGIN}H{}V{floor}H{}z", a - 1, b + 1, a - 1);
        self.path("band", columns.map(band));
    }

    /// Draws a short vertical line at each of `xs`, in the strip (row below the plot) with the
    /// index `number`. `class` is both the lines' CSS class and the strip's caption.
    pub(super) fn strip(&mut self, number: usize, class: &str, xs: impl Iterator<Item = f64>) {
        let top = self.floor() + STRIP * number as f64 + 3.0;
        let columns = distinct(xs.map(|x| self.pixel_x(x)));
        self.path(class, columns.map(|x| format!("M{x} {top}v9")));
        self.draw_text((LEFT_MARGIN - 6.0, top + 9.0), "end", class);
    }

    fn draw_text(&mut self, (x, y): (f64, f64), anchor: &str, text: &str) {
        let text = escaped(text);
        _ = write!(self.body, r#"<text x="{x}" y="{y}" text-anchor="{anchor}">{text}</text>"#);
    }

    /// Draws the axes, and returns the finished `<svg>` element.
    pub(super) fn svg(mut self) -> String {
        let (width, height, floor) = (self.width, self.height, self.height - BOTTOM_MARGIN);
        self.path(
            "axis",
            [format!("M{LEFT_MARGIN} {TOP_MARGIN}V{floor}H{}", width - RIGHT_MARGIN)].into_iter(),
        );
        for (tick, anchor) in self.x.ticks().into_iter().zip(["start", "middle", "end"]) {
            self.draw_text(
                (self.pixel_x(tick).into(), floor + 14.0),
                anchor,
                &(self.x.format_tick)(tick),
            );
        }
        for tick in self.y.ticks() {
            self.draw_text(
                (LEFT_MARGIN - 6.0, self.pixel_y(tick).into()),
                "end",
                &(self.y.format_tick)(tick),
            );
        }
        let (x_title, y_title) = (self.x.title.clone(), self.y.title.clone());
        self.draw_text(
            (LEFT_MARGIN.midpoint(width - RIGHT_MARGIN), height - 6.0),
            "middle",
            &x_title,
        );
        self.draw_text((LEFT_MARGIN, TOP_MARGIN - 8.0), "start", &y_title);
        let name = escaped(&format!("{y_title} against {x_title}"));
        format!(
            r#"<svg role="img" aria-label="{name}" width="{width}" viewBox="0 0 {width} {height}">{}</svg>"#,
            self.body
        )
    }
}

/// Sorts the items and removes duplicates.
fn distinct<T: Ord, I: Iterator<Item = T>>(items: I) -> std::vec::IntoIter<T> {
    let mut items: Vec<T> = items.collect();
    items.sort_unstable();
    items.dedup();
    items.into_iter()
}
