//! A rule file, which is recompiled for each candidate set of values, and finally rewritten with
//! the tuned values.

use portent_epl::Options;
use portent_event::Schemas;
use portent_plan::{Program, Variable};

use crate::error::{Error, Result};
use crate::parameters::Parameters;

/// A rule file's text, with its compiler options and its compiled program.
#[derive(Clone, Debug)]
pub struct RuleSet {
    text: String,
    options: Options,
    program: Program,
}

impl RuleSet {
    /// Compiles the text. A variable that `options` sets keeps that value, and is not tuned.
    pub fn new(text: impl Into<String>, options: &Options) -> Result<Self> {
        let text = text.into();
        let program = compile(&text, options)?;
        Ok(Self { text, options: options.clone(), program })
    }

    /// The event schemas that the rules declare, for parsing the input events.
    pub fn schemas(&self) -> &Schemas {
        self.program.schemas()
    }

    /// The compiled rules.
    pub fn program(&self) -> &Program {
        &self.program
    }

    pub(crate) fn key_field(&self) -> Option<&str> {
        self.options.key_field.as_deref()
    }

    /// Whether the options fix this variable's value, so that it is not tuned.
    pub(crate) fn is_set(&self, variable: &Variable) -> bool {
        self.options.variables.iter().any(|(name, _)| *name == variable.name)
    }

    /// Compiles the rules with these values for their variables. The variables named in `unfolded`
    /// are not constant-folded, so they remain variables in the plan.
    pub(crate) fn compile(&self, values: &Parameters, unfolded: &[String]) -> Result<Program> {
        let mut options = self.options.clone();
        options.variables.extend(values.iter().map(|(name, v)| (name.clone(), v.to_string())));
        options.unfolded = unfolded.to_vec();
        compile(&self.text, &options)
    }

    /// Returns the rule text with the variables' initial values replaced by `values`, and by any
    /// values that the options fix. The rest of the text is unchanged.
    pub(crate) fn rewritten(&self, values: &Parameters) -> String {
        let mut text = self.text.clone();
        for variable in self.program.variables().iter().rev() {
            let value = match values.get(&variable.name) {
                Some(value) => value.to_string(),
                None if self.is_set(variable) => crate::parameters::literal(&variable.value),
                None => continue,
            };
            let equals = if variable.written_at.is_empty() { " = " } else { "" };
            text.replace_range(variable.written_at.clone(), &format!("{equals}{value}"));
        }
        text
    }
}

fn compile(text: &str, options: &Options) -> Result<Program> {
    let compilation = portent_epl::compile(text, options);
    compilation.program.ok_or(Error::Rules(compilation.diagnostics))
}
