//! Saves an engine's state, and restores it under the same rules or edited ones.
//!
//! A checkpoint is the magic bytes, a format version, a CRC-32 of the rest, and a [`Saved`] in
//! postcard.

use std::borrow::Cow;

use hashbrown::HashMap;
use portent_plan::Program;
use serde::{Deserialize, Serialize};

use crate::engine::{Clock, Engine, Options};
use crate::lanes::Lane;
use crate::layout::{Layout, layout};

const MAGIC: &[u8] = b"portent-engine";
const VERSION: u8 = 1;
const ENCODABLE: &str = "plans and states hold nothing that postcard refuses";

/// Why a checkpoint cannot be restored.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RestoreError {
    /// It is cut short, altered, or something else altogether.
    #[error("the checkpoint is damaged")]
    Damaged,
    /// A later release wrote it.
    #[error("the checkpoint has format {0}, and this release reads format {VERSION}")]
    UnknownFormat(u8),
}

#[derive(Serialize, Deserialize)]
struct Saved<'a> {
    clock: Clock,
    #[serde(borrow)]
    rules: Vec<SavedRule<'a>>,
    lanes: Cow<'a, [Lane]>,
}

#[derive(Serialize, Deserialize)]
struct SavedRule<'a> {
    name: String,
    layout: Layout,
    /// With its thresholds, by which waiting steps are indexed.
    source: Vec<u8>,
    #[serde(borrow, with = "serde_bytes")]
    state: Cow<'a, [u8]>,
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect(ENCODABLE)
}

impl Engine {
    /// All of the engine's state. `program` is the one that the engine was made from.
    pub fn checkpoint(&self, program: &Program) -> Vec<u8> {
        let rules = self.rules.iter().zip(program.rules()).map(|(rule, plan)| SavedRule {
            name: plan.name.clone(),
            layout: layout(program, plan),
            source: encode(&plan.matching),
            state: encode(&rule.state).into(),
        });
        let lanes = Cow::Borrowed(&self.lanes[..]);
        let saved = Saved { clock: self.clock, rules: rules.collect(), lanes };
        let (head, states) = ([MAGIC, &[VERSION], &[0; 4]].concat(), saved.rules.iter());
        // A state can be large, so it is copied once.
        let mut whole = Vec::with_capacity(states.map(|it| it.state.len()).sum::<usize>() * 9 / 8);
        whole.extend(&head);
        let mut whole = postcard::to_io(&saved, whole).expect(ENCODABLE);
        let checksum = crc32fast::hash(&whole[head.len()..]).to_le_bytes();
        whole[MAGIC.len() + 1..head.len()].copy_from_slice(&checksum);
        whole
    }

    /// An engine that carries on from a checkpoint.
    ///
    /// The program may have been edited. A rule keeps its state if it has the same name and stores
    /// the same things, as it does when a threshold changes. Other rules start afresh.
    /// After an edit, [`Engine::resume`] puts the new budgets in force.
    ///
    /// A partition of a `match_recognize` that began without [`Options::progress`] may go on without it.
    pub fn restore(
        program: &Program,
        options: &Options,
        checkpoint: &[u8],
    ) -> Result<Self, RestoreError> {
        let saved = decode(checkpoint)?;
        let by_name: HashMap<&str, usize> =
            saved.rules.iter().map(|rule| rule.name.as_str()).zip(0..).collect();
        let mut renumbered = vec![None; saved.rules.len()];
        let mut engine = Self::new(program, options);
        for ((rule, plan), number) in engine.rules.iter_mut().zip(program.rules()).zip(0..) {
            if let Some(&old) = by_name.get(plan.name.as_str())
                && saved.rules[old].layout == layout(program, plan)
            {
                rule.state = postcard::from_bytes(&saved.rules[old].state)
                    .map_err(|_| RestoreError::Damaged)?;
                if saved.rules[old].source != encode(&plan.matching) {
                    rule.reindex();
                }
                rule.restore_indexes();
                renumbered[old] = Some(number);
            }
        }
        engine.lanes = saved.lanes.into_owned();
        engine.lanes.iter_mut().for_each(|lane| lane.renumber(&renumbered));
        engine.clock = saved.clock;
        engine.start_rules();
        Ok(engine)
    }
}

fn decode(checkpoint: &[u8]) -> Result<Saved<'_>, RestoreError> {
    match checkpoint.strip_prefix(MAGIC) {
        Some([VERSION, a, b, c, d, body @ ..])
            if crc32fast::hash(body).to_le_bytes() == [*a, *b, *c, *d] =>
        {
            postcard::from_bytes(body).map_err(|_| RestoreError::Damaged)
        }
        Some([version, ..]) if *version != VERSION => Err(RestoreError::UnknownFormat(*version)),
        _ => Err(RestoreError::Damaged),
    }
}
