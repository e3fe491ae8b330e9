//! A compiled set of rules.

use portent_event::{Field, Schemas};

use crate::forecast::Cascade;
use crate::rule::Rule;
use crate::variable::Variable;

/// A set of rules that is ready to run. Rules are numbered from 0 in source order.
#[derive(Clone, Debug)]
pub struct Program {
    pub(crate) schemas: Schemas,
    pub(crate) rules: Vec<Rule>,
    /// The rules that run on predictions, if any rule reads them.
    pub(crate) cascade: Option<Cascade>,
    pub(crate) variables: Vec<Variable>,
}

impl Program {
    /// Assembles a program. Only the compiler needs this.
    pub fn new(
        schemas: Schemas,
        rules: Vec<Rule>,
        cascade: Option<Cascade>,
        variables: Vec<Variable>,
    ) -> Self {
        Self { schemas, rules, cascade, variables }
    }

    /// The event types that the rules declare or derive.
    pub fn schemas(&self) -> &Schemas {
        &self.schemas
    }

    /// The numbers of the rules whose rows are reported as results, rather than only fed to rules.
    pub fn reporting_rules(&self) -> impl Iterator<Item = usize> {
        (0..self.rules.len()).filter(|&rule| self.rules[rule].is_reported)
    }

    /// A rule's `@name`. An unnamed rule is called `into:T` if it only derives events of type `T`,
    /// and otherwise `rule_N`, where N is its position in the rule file.
    pub fn rule_name(&self, rule: usize) -> &str {
        &self.rules[rule].name
    }

    /// The columns of a rule's rows.
    pub fn columns(&self, rule: usize) -> &[Field] {
        &self.rules[rule].output.columns
    }

    /// The variables, in source order.
    pub fn variables(&self) -> &[Variable] {
        &self.variables
    }

    /// The rules, for rewriting. Removing one renumbers those after it.
    pub fn rules_mut(&mut self) -> &mut Vec<Rule> {
        &mut self.rules
    }

    /// Every rule, including those that the compiler adds for stores and contexts.
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }
}
