//! Interval trees that index the pattern nodes which wait for a value in a range.
//!
//! A node's range is its *span*. Each tree is a treap (a search tree balanced by pseudo-random
//! priorities) in the order of the spans' low ends, in which every entry knows the highest end
//! under it. Adding and removing take logarithmic time, and so does finding each span.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::range::{Ends, SpanEnd, SpanQuery};
use super::tree::NodeLink;

/// The entries of all of a key's interval trees, indexed by pattern node. The caller keeps the
/// trees' roots.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Spans(Vec<Option<SpanEntry>>);

/// One node's span, and its place in a tree.
#[derive(Serialize, Deserialize)]
struct SpanEntry {
    low: SpanEnd,
    high: SpanEnd,
    /// The greatest `high` in this entry's subtree, including its own.
    highest: SpanEnd,
    /// The pattern node's serial number, which breaks ties between equal low ends.
    serial: u64,
    children: [NodeLink; 2],
}

impl SpanEntry {
    /// A pseudo-random number that keeps the tree balanced: higher ones are nearer the root.
    fn priority(&self) -> u64 {
        xxh3_64(&self.serial.to_le_bytes())
    }
}

impl Spans {
    /// Whether this node has a span in any of the trees.
    #[inline]
    pub(super) fn has(&self, node: usize) -> bool {
        self.0.get(node).is_some_and(Option::is_some)
    }

    /// Adds a node's span to a tree, and returns the tree's new root.
    pub(super) fn add(&mut self, root: NodeLink, node: usize, serial: u64, span: Ends) -> NodeLink {
        let [low, high] = span;
        if self.0.len() <= node {
            self.0.resize_with(node + 1, || None);
        }
        let highest = high.clone();
        let children = Default::default();
        self.0[node] = Some(SpanEntry { low, high, highest, serial, children });
        NodeLink::to(self.insert(root, node))
    }

    /// Removes a node's span from a tree, and returns the tree's new root.
    pub(super) fn remove(&mut self, root: NodeLink, node: usize) -> NodeLink {
        let root = self.detach(root, node);
        self.0[node] = None;
        root
    }

    /// Calls `visit` with each node that `query` finds. Returns how many entries were examined.
    pub(super) fn search(
        &self,
        root: NodeLink,
        query: &SpanQuery,
        visit: &mut impl FnMut(usize),
    ) -> usize {
        match query {
            SpanQuery::Inside(point) => self.visit_containing(root, point, visit),
            SpanQuery::Outside(point) => {
                self.search_end(root, 0, &|entry| entry.low < *point, visit)
                    + self.search_end(root, 1, &|entry| entry.low > *point, visit)
            }
        }
    }

    /// Calls `visit` with each node whose span has `point`. Returns the number of entries examined.
    fn visit_containing(
        &self,
        root: NodeLink,
        point: &SpanEnd,
        visit: &mut impl FnMut(usize),
    ) -> usize {
        let Some(top) = root.get() else { return 0 };
        let SpanEntry { low, high, highest, children: [left, right], .. } = self.entry(top);
        if highest < point {
            return 1;
        }
        let earlier = self.visit_containing(*left, point, visit);
        if point < low {
            return 1 + earlier;
        }
        if point <= high {
            visit(top);
        }
        1 + earlier + self.visit_containing(*right, point, visit)
    }

    /// Calls `visit` with each node whose entry satisfies `is_wanted`. Those entries must be
    /// contiguous at one end of the sort order: the low end if `end` is 0, or the high end if it is
    /// 1. Subtrees with only empty spans are skipped. Returns how many entries were examined.
    fn search_end(
        &self,
        root: NodeLink,
        end: usize,
        is_wanted: &impl Fn(&SpanEntry) -> bool,
        visit: &mut impl FnMut(usize),
    ) -> usize {
        let Some(top) = root.get() else { return 0 };
        let entry = self.entry(top);
        if entry.highest == SpanEnd::Bottom {
            return 1;
        }
        let outer = self.search_end(entry.children[end], end, is_wanted, visit);
        if !is_wanted(entry) {
            return 1 + outer;
        }
        visit(top);
        1 + outer + self.search_end(entry.children[1 - end], end, is_wanted, visit)
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }

    fn entry(&self, node: usize) -> &SpanEntry {
        self.0[node].as_ref().expect("a tree links only to entries")
    }

    fn entry_mut(&mut self, node: usize) -> &mut SpanEntry {
        self.0[node].as_mut().expect("a tree links only to entries")
    }

    /// Which subtree of the entry `top` the entry `node` sorts into: 0 for left, 1 for right.
    fn side(&self, top: usize, node: usize) -> usize {
        let [top, node] = [top, node].map(|node| self.entry(node));
        usize::from((&top.low, top.serial) < (&node.low, node.serial))
    }

    /// Links a node's entry into a subtree, and returns the subtree's new root.
    fn insert(&mut self, root: NodeLink, node: usize) -> usize {
        let Some(top) = root.get() else { return node };
        let side = self.side(top, node);
        let child = self.insert(self.entry(top).children[side], node);
        if self.entry(child).priority() > self.entry(top).priority() {
            self.set_child(top, side, self.entry(child).children[1 - side]);
            self.set_child(child, 1 - side, NodeLink::to(top));
            return child;
        }
        self.entry_mut(top).children[side] = NodeLink::to(child);
        if self.entry(top).highest < self.entry(node).high {
            self.entry_mut(top).highest = self.entry(node).high.clone();
        }
        top
    }

    /// Unlinks a node's entry from a subtree, and returns the subtree's new root.
    fn detach(&mut self, root: NodeLink, node: usize) -> NodeLink {
        let top = root.get().expect("the node is in the tree");
        if top == node {
            return self.merge(self.entry(node).children);
        }
        let side = self.side(top, node);
        let child = self.detach(self.entry(top).children[side], node);
        self.set_child(top, side, child);
        root
    }

    /// Joins two subtrees, of which `left` sorts wholly before `right`, and returns the root.
    fn merge(&mut self, [left, right]: [NodeLink; 2]) -> NodeLink {
        let (Some(first), Some(last)) = (left.get(), right.get()) else {
            return if left.get().is_some() { left } else { right };
        };
        if self.entry(first).priority() > self.entry(last).priority() {
            let rest = self.merge([self.entry(first).children[1], right]);
            self.set_child(first, 1, rest);
            left
        } else {
            let rest = self.merge([left, self.entry(last).children[0]]);
            self.set_child(last, 0, rest);
            right
        }
    }

    /// Sets `parent`'s left (`side` 0) or right child, and recomputes the parent's `highest`.
    fn set_child(&mut self, parent: usize, side: usize, child: NodeLink) {
        self.entry_mut(parent).children[side] = child;
        let SpanEntry { high, children, .. } = self.entry(parent);
        let under = children.iter().filter_map(|child| Some(&self.entry(child.get()?).highest));
        self.entry_mut(parent).highest = under.fold(high, Ord::max).clone();
    }
}
