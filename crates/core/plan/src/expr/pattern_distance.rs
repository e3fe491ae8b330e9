//! The function `pattern_distance`: how far a window of values is from a given shape.

use portent_event::Value;

/// The name of the function in EPL.
pub const PATTERN_DISTANCE: &str = "pattern_distance";

/// Min-max normalisation: scales the window to the range from 0 to 1.
///
/// `None` if a value is not a finite number, or if the window varies by no more than `least_range`.
/// Such a window has no shape; scaled to all zeros, it would match any low shape.
pub fn normalised(window: &[Value], least_range: f64) -> Option<impl Iterator<Item = f64>> {
    let (mut low, mut high) = (f64::INFINITY, f64::NEG_INFINITY);
    for value in window {
        let number = value.as_double().filter(|number| number.is_finite())?;
        (low, high) = (low.min(number), high.max(number));
    }
    let numbers = window.iter().filter_map(Value::as_double);
    (high - low > least_range.max(0.0)).then(|| numbers.map(move |x| (x - low) / (high - low)))
}

/// The mean squared difference between a window, scaled to the range from 0 to 1, and a shape. The
/// arguments are the window, the shape, and the `least_range` of [`normalised`]. `None` if their
/// lengths differ, or the window cannot be scaled.
pub(super) fn pattern_distance(args: &[Value]) -> Option<Value> {
    let (window, shape) = (args[0].as_list()?, args[1].as_list()?);
    if window.len() != shape.len() {
        return None;
    }
    let squares = normalised(window, args[2].as_double()?)?
        .zip(shape)
        .map(|(level, wanted)| Some((level - wanted.as_double()?).powi(2)));
    Some((squares.sum::<Option<f64>>()? / shape.len() as f64).into())
}
