//! The search space: a box with one dimension for each number to tune. A *point* in it has a value
//! for each.

use std::ops::Range;

use portent_event::{Type, Value};
use portent_plan::{Program, Variable};

use crate::error::{Error, quote_names};
use crate::parameters::{Parameters, Setting};
use crate::rules::RuleSet;
use crate::target::Target;

const MAX_DIMENSIONS: usize = 256;
/// The largest magnitude allowed for a range's ends. Up to it, a double represents every integer
/// and half-integer exactly.
const MAX_BOUND: f64 = 1e15;

/// The variables to tune, and the range of each number in them.
pub(crate) struct Space {
    pub(crate) variables: Vec<TunedVariable>,
    pub(crate) dimensions: Vec<Dimension>,
}

pub(crate) struct TunedVariable {
    pub(crate) name: String,
    /// The variable's index among all the program's variables.
    pub(crate) number: usize,
    pub(crate) is_array: bool,
    /// The variable's positions in a point: one, or one for each item of an array.
    pub(crate) dimensions: Range<usize>,
}

/// One number to tune, and its range.
#[derive(Clone, Copy)]
pub(crate) struct Dimension {
    /// This dimension's index in a point (a list with a value for each tuned number).
    pub(crate) index: usize,
    pub(crate) low: f64,
    pub(crate) high: f64,
    pub(crate) is_integer: bool,
}

/// Returns a string that is equal for two programs if and only if their rules' plans are equal.
pub(crate) fn fingerprint(program: &Program) -> String {
    format!("{:?}", program.rules())
}

impl Space {
    /// The space of the `@tune` variables that the options do not fix, and that affect the rules
    /// being scored.
    pub(crate) fn new(target: &Target) -> Result<Self, Error> {
        let rules = target.rules;
        let variables = rules.program().variables().iter().enumerate();
        let marked: Vec<_> = variables.filter(|(_, variable)| variable.tune.is_some()).collect();
        if marked.iter().map(|(_, variable)| width(variable)).sum::<usize>() > MAX_DIMENSIONS {
            let message = format!("at most {MAX_DIMENSIONS} numbers may have `@tune`");
            return Err(Error::Invalid(message));
        }
        let present = fingerprint(&target.program);
        let mut space = Self { variables: Vec::new(), dimensions: Vec::new() };
        for &(number, variable) in marked.iter().filter(|(_, variable)| !rules.is_set(variable)) {
            let range = Dimension::new(variable)?;
            let first = space.dimensions.len();
            let dimensions = first..first + width(variable);
            space.dimensions.extend(dimensions.clone().map(|index| Dimension { index, ..range }));
            let is_array = matches!(variable.ty, Type::List(_));
            let name = variable.name.clone();
            space.variables.push(TunedVariable { name, number, is_array, dimensions });
            let changes_plan = space.probes(space.variables.len() - 1).any(|values| {
                target.compile(&values, &[]).is_ok_and(|program| fingerprint(&program) != present)
            });
            if !changes_plan {
                space.variables.pop();
                space.dimensions.truncate(first);
            }
        }
        if space.variables.is_empty() {
            let names = quote_names(&target.names);
            return Err(Error::NothingToTune(if marked.is_empty() {
                "there is nothing to tune; mark a variable, as in `@tune(min=0, max=100) create \
                 constant variable double threshold = 10;`"
                    .to_owned()
            } else {
                format!(
                    "there is nothing to tune for {names}: each `@tune` variable is fixed by a \
                     setting, has no other valid value in its range, or does not bear on it"
                )
            }));
        }
        Ok(space)
    }

    /// Returns three values from across one variable's range. Compiling with each shows which parts
    /// of the plan depend on the variable.
    pub(crate) fn probes(&self, variable: usize) -> impl Iterator<Item = Parameters> {
        let tuned = &self.variables[variable];
        [0.0, 0.37, 1.0].into_iter().map(move |fraction| {
            let point: Vec<f64> = self.dimensions.iter().map(|d| d.at(fraction)).collect();
            Parameters::from([(tuned.name.clone(), self.setting(tuned, &point))])
        })
    }

    /// The variables' values at a point, by name.
    pub(crate) fn parameters(&self, point: &[f64]) -> Parameters {
        self.variables.iter().map(|v| (v.name.clone(), self.setting(v, point))).collect()
    }

    /// The values that the tuned variables have in the rules before tuning.
    pub(crate) fn present(&self, rules: &RuleSet) -> Parameters {
        let value =
            |tuned: &TunedVariable| Setting::of(&rules.program().variables()[tuned.number].value);
        self.variables.iter().filter_map(|v| Some((v.name.clone(), value(v)?))).collect()
    }

    /// One variable's value at a point.
    pub(crate) fn setting(&self, variable: &TunedVariable, point: &[f64]) -> Setting {
        let number = |at: usize| match self.dimensions[at].is_integer {
            true => Setting::Whole(point[at] as i64),
            false => Setting::Real(point[at]),
        };
        if variable.is_array {
            Setting::List(variable.dimensions.clone().map(number).collect())
        } else {
            number(variable.dimensions.start)
        }
    }

    /// Finds a tuned variable by its index among all the program's variables.
    pub(crate) fn variable_numbered(&self, number: usize) -> Option<&TunedVariable> {
        self.variables.iter().find(|variable| variable.number == number)
    }
}

/// How many dimensions a variable takes: its length if it is an array, or else one.
fn width(variable: &Variable) -> usize {
    variable.value.as_list().map_or(1, <[Value]>::len)
}

impl Dimension {
    fn new(variable: &Variable) -> Result<Self, Error> {
        let refuse = |reason: &str| {
            let name = quote_names([&variable.name]);
            Err(Error::Invalid(format!("{name} cannot be tuned: {reason}")))
        };
        let (low, high) = variable.tune.clone().unwrap_or(0.0..=0.0).into_inner();
        let ty = if let Type::List(item) = &variable.ty { item } else { &variable.ty };
        let (is_whole, bound) = match ty {
            Type::Double => (false, MAX_BOUND),
            Type::Long => (true, MAX_BOUND),
            Type::Int => (true, i32::MAX.into()),
            _ => return refuse("it is not a number"),
        };
        if !(low.abs() <= bound && high.abs() <= bound) {
            return refuse(&format!("`min` and `max` must be from -{bound} to {bound}"));
        }
        let (low, high) = if is_whole { (low.ceil(), high.floor()) } else { (low, high) };
        if low > high {
            return refuse("there is no whole number from `min` to `max`");
        }
        Ok(Self { index: 0, low, high, is_integer: is_whole })
    }

    /// The ends of the range. For integers they are widened by a half, so that each integer is
    /// equally likely when a random value is rounded.
    pub(crate) fn edges(self) -> (f64, f64) {
        let margin = if self.is_integer { 0.5 } else { 0.0 };
        (self.low - margin, self.high + margin)
    }

    pub(crate) fn width(self) -> f64 {
        self.edges().1 - self.edges().0
    }

    /// The value that lies at this fraction of the range, from 0 (low end) to 1 (high end).
    pub(crate) fn at(self, fraction: f64) -> f64 {
        self.nearest(self.edges().0 + fraction * self.width())
    }

    /// Rounds `value` to about five significant digits or to an integer, and clamps it to the
    /// range.
    pub(crate) fn nearest(self, value: f64) -> f64 {
        self.near(value, (self.width() * 1e-5).min(value.abs() * 1e-4))
    }

    /// The value in range with the fewest digits that is within `slack` of `value`.
    pub(crate) fn near(self, value: f64, slack: f64) -> f64 {
        const MAX_DIGITS: usize = 16;
        let rounded = |digits: usize| format!("{value:.digits$e}").parse::<f64>().ok();
        let short = (0..MAX_DIGITS).filter_map(rounded).find(|near| (near - value).abs() <= slack);
        let value = if self.is_integer { value.round() } else { short.unwrap_or(value) };
        // Adding zero turns -0 into 0.
        value.clamp(self.low, self.high) + 0.0
    }
}
