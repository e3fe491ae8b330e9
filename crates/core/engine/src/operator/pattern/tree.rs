//! One key's state in a pattern: a tree of *live nodes*, each a started instance of a pattern
//! operator. A node for a step waits in a *queue*, which an event for that step searches.

use std::ops::{Index, IndexMut};

use portent_event::Value;
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use super::matches::Matches;
use super::range::Ends;
use super::spans::Spans;
use crate::collections::{Keyed, RowPool, SharedRow, Timers, prefetch, row_bytes};
use crate::operator::key_context::AttemptProgress;

/// One key's live pattern nodes, with their timers.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Tree {
    nodes: Vec<LiveNode>,
    /// The indexes of the unused entries in `nodes`.
    free: Vec<u32>,
    pub(crate) timers: Timers,
    /// The first node in each step's queue, for the steps that have no equality with an earlier
    /// step's values.
    waiting: SmallVec<[NodeLink; 10]>,
    /// The first node in each queue of the steps that have an equality with an earlier step. The
    /// key is the step's number, followed by the values that the event's fields must equal.
    waiting_by_key: Option<Box<Keyed<NodeLink>>>,
    /// The interval trees that serve as queues for steps with a range condition. The "first node"
    /// of such a queue is its tree's root.
    pub(super) spans: Spans,
    /// For each node, the progress of its attempt. `None` unless the node is an attempt whose
    /// progress is reported.
    pub(super) attempts: Vec<Option<TrackedAttempt>>,
}

/// A node's parent, if it has one, and which of the parent's operands the node is.
pub(super) type Place = (Option<usize>, usize);

/// A node's index, or none, in 4 bytes.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct NodeLink(u32);

/// An attempt whose progress is reported. It opens, and gets its id, with its first step.
#[derive(Serialize, Deserialize)]
pub(super) struct TrackedAttempt {
    pub(super) progress: AttemptProgress,
    /// The values that all the attempt's steps have bound, merged across the operands of any `and`.
    pub(super) row: SharedRow,
}

impl NodeLink {
    pub(super) fn to(node: usize) -> Self {
        Self(node as u32 + 1)
    }

    /// The linked node's index. `None` for an empty link.
    pub(super) fn get(self) -> Option<usize> {
        (self.0 as usize).checked_sub(1)
    }
}

/// A node's index, with its serial number to detect that the index has been reused. Older nodes
/// sort first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NodeHandle {
    pub(super) serial: u64,
    pub(super) node: usize,
}

/// One started instance of a pattern operator.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct LiveNode {
    /// The index of the pattern operator that this node is an instance of.
    operator: u32,
    /// Which of its parent's operands this node is.
    position: u32,
    /// A sequence number that orders nodes by age, across all of the rule's keys. 0 if free.
    pub(super) serial: u64,
    pub(super) parent: NodeLink,
    pub(super) first_child: NodeLink,
    siblings: Neighbours,
    /// The queue that this node waits in, if any.
    queue: Option<QueueId>,
    /// The node's neighbours in `queue`.
    queued: Neighbours,
    /// The values that earlier steps had bound when this node started.
    pub(super) row: SharedRow,
    /// A counter whose meaning depends on the operator: the matches so far for a repeat or
    /// `timer:withinmax`, the unfinished operands for `and` and `or`, and the start-up state for
    /// `every`.
    pub(super) count: usize,
    /// For an `and` or a repeat, the rows that its operands have matched so far.
    pub(super) matches: Matches,
    /// The keys that `every-distinct` has seen.
    pub(super) seen: Option<Box<Keyed<()>>>,
}

/// A node's links in a doubly linked list.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Neighbours {
    previous: NodeLink,
    next: NodeLink,
}

/// Identifies a queue of waiting nodes, by where its first node is stored.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum QueueId {
    /// The queue whose first node is in [`Tree::waiting`], at this step's index.
    Step(u32),
    /// The queue whose first node is in [`Tree::waiting_by_key`], in this slot.
    Key(u32),
}

impl LiveNode {
    pub(super) fn operator(&self) -> usize {
        self.operator as usize
    }

    pub(super) fn position(&self) -> usize {
        self.position as usize
    }
}

/// Selects one of the two linked lists that a node can be in: [`SIBLINGS`] or [`QUEUED`].
type List = fn(&mut LiveNode) -> &mut Neighbours;

/// The list of the nodes that share a parent.
const SIBLINGS: List = |node| &mut node.siblings;
/// The list of the nodes that wait in one queue.
const QUEUED: List = |node| &mut node.queued;

impl Tree {
    pub(super) fn new(steps: usize) -> Self {
        Self { waiting: smallvec![NodeLink::default(); steps], ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.nodes.len() == self.free.len()
    }

    pub(crate) fn prefetch(&self) {
        prefetch(&*self.nodes);
        prefetch(&*self.free);
        self.timers.prefetch();
    }

    pub(super) fn handle(&self, node: usize) -> NodeHandle {
        NodeHandle { serial: self[node].serial, node }
    }

    /// A handle for each node that is in use.
    pub(super) fn alive(&self) -> impl Iterator<Item = NodeHandle> {
        (0..self.nodes.len()).map(|node| self.handle(node)).filter(|handle| handle.serial > 0)
    }

    pub(crate) fn bytes(&self) -> usize {
        let of_keys = |keys: &Keyed<()>| keys.bytes(|()| 0);
        let of_node = |live: &LiveNode| {
            // A node shares its row with its children, so count rows only at the leaves.
            let row = if live.first_child.get().is_some() { 0 } else { row_bytes(&live.row) };
            row + live.matches.bytes() + live.seen.as_deref().map_or(0, of_keys)
        };
        let nodes: usize = self.alive().map(|handle| of_node(&self[handle.node])).sum();
        let by_key = self.waiting_by_key.as_ref().map_or(0, |by_key| by_key.bytes(|_| 0));
        size_of::<Self>() + size_of_val(&*self.nodes) + nodes + by_key + self.spans.bytes()
    }

    /// Attaches an attempt's progress to a node.
    pub(super) fn track(&mut self, node: usize, attempt: TrackedAttempt) {
        self.attempts.resize_with(self.attempts.len().max(node + 1), || None);
        self.attempts[node] = Some(attempt);
    }

    pub(super) fn is_alive(&self, handle: NodeHandle) -> bool {
        self[handle.node].serial == handle.serial
    }

    pub(super) fn add(
        &mut self,
        operator: usize,
        (parent, position): Place,
        row: &SharedRow,
        serial: u64,
    ) -> NodeHandle {
        let node = self.free.pop().map(|node| node as usize).unwrap_or_else(|| {
            self.nodes.push(LiveNode::default());
            self.nodes.len() - 1
        });
        let live = &mut self.nodes[node];
        (live.operator, live.position, live.serial) = (operator as u32, position as u32, serial);
        (live.parent, live.row, live.count) =
            (parent.map_or(NodeLink::default(), NodeLink::to), row.clone(), 0);
        if let Some(parent) = parent {
            let next = std::mem::replace(&mut self[parent].first_child, NodeLink::to(node));
            self.link(SIBLINGS, node, next);
        }
        self.handle(node)
    }

    /// Frees a node that has no children left.
    pub(super) fn remove(&mut self, node: usize, rows: &mut RowPool) {
        if let Some(parent) = self[node].parent.get()
            && let Some(first) = self.unlink(SIBLINGS, node)
        {
            self[parent].first_child = first;
        }
        self.stop_waiting(node);
        self.timers.cancel(node);
        let live = &mut self.nodes[node];
        rows.recycle(std::mem::take(&mut live.row));
        live.matches.clear(rows);
        (live.serial, live.seen) = (0, None);
        self.free.push(node as u32);
    }

    /// Adds a node to the queue of `step`. It waits for an event whose equality fields have the
    /// values in `key`. For a step with a range condition, `span` has the values that satisfy it.
    pub(super) fn wait(&mut self, node: usize, step: usize, key: &[Value], span: Option<Ends>) {
        let (queue, first) = if key.is_empty() {
            (QueueId::Step(step as u32), &mut self.waiting[step])
        } else {
            let by_key = self.waiting_by_key.get_or_insert_default();
            let slot = by_key
                .find_or_add([&Value::Int(step as i64)].into_iter().chain(key), NodeLink::default);
            (QueueId::Key(slot as u32), &mut by_key[slot])
        };
        self.nodes[node].queue = Some(queue);
        if let Some(span) = span {
            *first = self.spans.add(*first, node, self.nodes[node].serial, span);
        } else {
            let next = std::mem::replace(first, NodeLink::to(node));
            self.link(QUEUED, node, next);
        }
    }

    pub(super) fn stop_waiting(&mut self, node: usize) {
        let Some(queue) = self[node].queue.take() else { return };
        let first = if self.spans.has(node) {
            Some(self.spans.remove(self.first_in(queue), node))
        } else {
            self.unlink(QUEUED, node)
        };
        match (queue, first, &mut self.waiting_by_key) {
            (QueueId::Step(step), Some(first), _) => self.waiting[step as usize] = first,
            (QueueId::Key(slot), Some(first), Some(by_key)) => {
                by_key[slot as usize] = first;
                if first.get().is_none() {
                    by_key.remove(slot as usize);
                }
            }
            _ => {}
        }
    }

    fn first_in(&self, queue: QueueId) -> NodeLink {
        match (queue, &self.waiting_by_key) {
            (QueueId::Step(step), _) => self.waiting[step as usize],
            (QueueId::Key(slot), Some(by_key)) => by_key[slot as usize],
            (QueueId::Key(_), None) => NodeLink::default(),
        }
    }

    /// The first node that waits for a step with these values in its equality fields.
    pub(super) fn first_waiting(&self, step: usize, key: &[&Value]) -> NodeLink {
        match &self.waiting_by_key {
            _ if key.is_empty() => self.waiting[step],
            Some(by_key) => {
                let step = Value::Int(step as i64);
                let slot = by_key.find([&step].into_iter().chain(key.iter().copied()));
                slot.map_or(NodeLink::default(), |slot| by_key[slot])
            }
            None => NodeLink::default(),
        }
    }

    /// Iterates over the nodes of a queue, starting from its `first` node.
    pub(super) fn queue(&self, first: NodeLink) -> impl Iterator<Item = usize> {
        std::iter::successors(first.get(), |node| self[*node].queued.next.get())
    }

    /// Puts a node at the front of a list, before `next`.
    fn link(&mut self, list: List, node: usize, next: NodeLink) {
        *list(&mut self[node]) = Neighbours { previous: NodeLink::default(), next };
        if let Some(next) = next.get() {
            list(&mut self[next]).previous = NodeLink::to(node);
        }
    }

    /// Takes a node out of its list. If it was the first, returns the new first.
    fn unlink(&mut self, list: List, node: usize) -> Option<NodeLink> {
        let Neighbours { previous, next } = *list(&mut self[node]);
        if let Some(next) = next.get() {
            list(&mut self[next]).previous = previous;
        }
        let Some(previous) = previous.get() else { return Some(next) };
        list(&mut self[previous]).next = next;
        None
    }
}

impl Index<usize> for Tree {
    type Output = LiveNode;

    fn index(&self, node: usize) -> &LiveNode {
        &self.nodes[node]
    }
}

impl IndexMut<usize> for Tree {
    fn index_mut(&mut self, node: usize) -> &mut LiveNode {
        &mut self.nodes[node]
    }
}
