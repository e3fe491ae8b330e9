//! A version of a rule set, compiled once for all of a process's partitions.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use anyhow::Context;
use portent_epl::Severity;
use portent_plan::{self as plan, Program};
use portent_proto::control::v1::RuleSet;

/// The compiled sets that any partition of this process still holds.
static IN_USE: Mutex<Vec<Weak<CompiledSet>>> = Mutex::new(Vec::new());

/// A rule set's definition, and the programs compiled from it.
pub(crate) struct CompiledSet {
    pub(crate) definition: RuleSet,
    pub(crate) program: Program,
    /// The groups of rules that run together, each with a program of only its rules.
    pub(crate) groups: Vec<(plan::RuleGroup, Arc<Program>)>,
}

/// What is needed to set up one group of a set's rules in one partition.
pub(crate) struct GroupSpec<'a> {
    pub(crate) set: &'a RuleSet,
    pub(crate) plan: &'a plan::RuleGroup,
    /// A program of only the group's rules.
    pub(crate) program: &'a Arc<Program>,
    /// By rule name, the rule's generation: the version of the set in which its state was last
    /// created or reset.
    pub(crate) generations: &'a BTreeMap<String, u64>,
}

impl CompiledSet {
    pub(crate) fn get_or_compile(source: RuleSet) -> anyhow::Result<Arc<Self>> {
        // The lock is held while compiling, so that other partitions wait for the result and do not
        // repeat the work.
        let mut in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        let known = in_use.iter().filter_map(Weak::upgrade).find(|it| it.definition == source);
        if let Some(known) = known {
            return Ok(known);
        }
        let program = compile(&source)?;
        let key_field = Some(&*source.key_field).filter(|field| !field.is_empty());
        let groups = Vec::from_iter(program.groups(key_field).into_iter().map(|group| {
            let own = Arc::new(program.for_group(&group));
            (group, own)
        }));
        let compiled = Arc::new(Self { definition: source, program, groups });
        in_use.retain(|known| known.strong_count() > 0);
        in_use.push(Arc::downgrade(&compiled));
        Ok(compiled)
    }
}

fn compile(set: &RuleSet) -> anyhow::Result<Program> {
    let compilation = portent_epl::compile(&set.source, &portent_convert::compile_options(set));
    compilation.program.with_context(|| {
        let errors = compilation.diagnostics.iter().filter(|d| d.severity() == Severity::Error);
        let first = errors.map(|error| error.render(&set.name, &set.source)).next();
        let (version, first) = (set.version, first.unwrap_or_default());
        format!("this release cannot run version {version} of a set: {first}")
    })
}
