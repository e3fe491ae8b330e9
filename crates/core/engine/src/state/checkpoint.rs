//! Saves an engine's state, and restores it under the same rules or edited ones.
//!
//! A checkpoint is the magic bytes, a format version, a CRC-32 of the rest, and a [`SavedEngine`]
//! in postcard.

use std::borrow::Cow;

use portent_plan::{Placement, Program, Rule};
use serde::{Deserialize, Serialize};

use super::carryover::{Carryover, Successor, rule_numbers_by_name};
use super::encoding::encoded;
use super::fingerprint::StateFingerprint;
use crate::context::{Fault, Options, Output};
use crate::exec::engine::{Clock, Engine};
use crate::exec::entity_clock::EntityClock;
use crate::rule::RuleState;

const MAGIC: &[u8] = b"portent-engine";

/// The version of the checkpoint format that is written. Version 1, which is still read, differs
/// only in [a flag in the state fingerprint](StateFingerprint::with_v1_flag).
const VERSION: u8 = 2;

/// The panic message for a failure to serialise state.
pub(super) const ENCODABLE: &str = "a state holds nothing that postcard refuses";

/// Why a checkpoint cannot be restored.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RestoreError {
    /// The bytes are truncated, altered, or not a checkpoint at all.
    #[error("the checkpoint is damaged")]
    Damaged,
    /// A later release wrote the checkpoint, in this format version.
    #[error("the checkpoint has format {0}, and this release reads formats up to {VERSION}")]
    UnknownFormat(u8),
}

#[derive(Serialize, Deserialize)]
struct SavedEngine<'a> {
    clock: Clock,
    #[serde(borrow)]
    rules: Vec<SavedRule<'a>>,
    entity_clocks: Cow<'a, [EntityClock]>,
}

#[derive(Serialize, Deserialize)]
struct SavedRule<'a> {
    name: String,
    fingerprint: StateFingerprint,
    /// The rule's encoded pattern. Unlike the fingerprint it has the thresholds, so that a restore
    /// can tell whether they [have changed](Successor::has_new_thresholds).
    matching: Vec<u8>,
    #[serde(borrow, with = "serde_bytes")]
    state: Cow<'a, [u8]>,
}

/// # Checkpoints
impl Engine {
    /// Serialises all of the engine's state. `program` must be the one that the engine runs.
    pub fn checkpoint(&self, program: &Program) -> Vec<u8> {
        let rules =
            self.scheduler.rules.iter().zip(program.rules()).map(|(rule, plan)| SavedRule {
                name: plan.name.clone(),
                fingerprint: StateFingerprint::new(program, plan),
                matching: encoded(&plan.matching),
                state: postcard::to_stdvec(&rule.keys.state).expect(ENCODABLE).into(),
            });
        let entity_clocks = Cow::Borrowed(&self.entity_clocks[..]);
        let saved = SavedEngine { clock: self.clock, rules: rules.collect(), entity_clocks };
        let header = [MAGIC, &[VERSION], &[0; 4]].concat();
        // The state can be large, so reserve enough space that the buffer need not be reallocated.
        let state_bytes: usize = saved.rules.iter().map(|rule| rule.state.len()).sum();
        let mut bytes = Vec::with_capacity(state_bytes * 9 / 8);
        bytes.extend(&header);
        let mut bytes = postcard::to_io(&saved, bytes).expect(ENCODABLE);
        let checksum = crc32fast::hash(&bytes[header.len()..]).to_le_bytes();
        bytes[MAGIC.len() + 1..header.len()].copy_from_slice(&checksum);
        bytes
    }

    /// Creates an engine from a checkpoint, whichever release and options wrote it. The caller must
    /// then [report the rules that lost their state](Self::report_lost_rules).
    ///
    /// With a `carryover`, the checkpoint is of the program's previous version: only the rules that
    /// the carryover keeps get their state, and [`Self::resume`] then puts the new budgets in force.
    pub fn restore(
        program: &Program,
        options: &Options,
        checkpoint: &[u8],
        carryover: Option<&Carryover>,
    ) -> Result<Self, RestoreError> {
        let (version, saved) = decode(checkpoint)?;
        let successors = match carryover {
            Some(carryover) => &carryover.successors,
            None => &match_by_fingerprint(&saved.rules, version, program),
        };
        let (mut engine, is_restored) = Self::load(program, options, saved, successors)?;
        let expects_state = |rule: &Rule| match carryover {
            Some(carryover) => carryover.keeps(&rule.name),
            None => rule.placement != Placement::Stateless,
        };
        let fresh = (0..is_restored.len()).filter(|rule| !is_restored[*rule]);
        engine.lost_rules.extend(fresh.filter(|rule| expects_state(&program.rules()[*rule])));
        Ok(engine)
    }

    /// The rules whose saved state could not be restored, because this release compiles them
    /// differently from the release that saved it. They have started with no state.
    pub fn lost_rules(&self) -> &[usize] {
        &self.lost_rules
    }

    /// Reports a [`Fault::StateLost`] for each of [`Self::lost_rules`], and empties that list.
    pub fn report_lost_rules(&mut self, sink: &mut dyn FnMut(Output)) {
        self.lost_rules.drain(..).for_each(|rule| sink(Output::Fault(Fault::StateLost { rule })));
    }

    /// Creates an engine (with default options) for the program `new`, an edited version of `old`.
    /// It takes over the state of each rule that can keep its state through the edit.
    pub(crate) fn edited(&self, old: &Program, new: &Program) -> Self {
        let carryover = Carryover::between(old, new);
        let restored =
            Self::restore(new, &Options::default(), &self.checkpoint(old), Some(&carryover));
        let mut engine = restored.expect("the checkpoint has just been made");
        engine.resume();
        engine
    }

    /// Builds an engine in which each saved state goes to the rule that `successors` names for it.
    /// Also returns, for each rule, whether it got a state.
    fn load(
        program: &Program,
        options: &Options,
        saved: SavedEngine,
        successors: &[Option<Successor>],
    ) -> Result<(Self, Vec<bool>), RestoreError> {
        let mut engine = Self::new(program, options);
        let mut is_restored = vec![false; program.rules().len()];
        for (saved, successor) in saved.rules.iter().zip(successors) {
            let Some(Successor { rule, has_new_thresholds }) = *successor else { continue };
            let state: RuleState =
                postcard::from_bytes(&saved.state).map_err(|_| RestoreError::Damaged)?;
            let keys = &mut engine.scheduler.rules[rule].keys;
            is_restored[rule] = state.keys.all_states().all(|state| keys.pipeline.can_run(state));
            if is_restored[rule] {
                keys.state = state;
                keys.reindex(has_new_thresholds);
            }
        }
        let new_number =
            |old: usize| Some((*successors.get(old)?)?.rule).filter(|rule| is_restored[*rule]);
        engine.entity_clocks = saved.entity_clocks.into_owned();
        engine.entity_clocks.iter_mut().for_each(|clock| clock.renumber(new_number));
        engine.clock = saved.clock;
        engine.start_rules();
        Ok((engine, is_restored))
    }
}

/// For each saved rule, the rule of `program` with the same name and fingerprint, if there is one.
fn match_by_fingerprint(
    saved_rules: &[SavedRule],
    version: u8,
    program: &Program,
) -> Vec<Option<Successor>> {
    let numbers = rule_numbers_by_name(program);
    let successor = |saved: &SavedRule| {
        let rule = *numbers.get(&*saved.name)?;
        let plan = &program.rules()[rule];
        let is_same = saved.fingerprint == StateFingerprint::new(program, plan)
            || (version == 1
                && saved.fingerprint == StateFingerprint::with_v1_flag(program, plan, true));
        is_same.then(|| Successor::new(rule, plan, &saved.matching))
    };
    saved_rules.iter().map(successor).collect()
}

/// Verifies a checkpoint, and returns its format version and body.
fn decode(checkpoint: &[u8]) -> Result<(u8, SavedEngine<'_>), RestoreError> {
    match checkpoint.strip_prefix(MAGIC) {
        Some(&[version, ..]) if !(1..=VERSION).contains(&version) => {
            Err(RestoreError::UnknownFormat(version))
        }
        Some(&[version, a, b, c, d, ref body @ ..])
            if crc32fast::hash(body).to_le_bytes() == [a, b, c, d] =>
        {
            Ok((version, postcard::from_bytes(body).map_err(|_| RestoreError::Damaged)?))
        }
        _ => Err(RestoreError::Damaged),
    }
}
