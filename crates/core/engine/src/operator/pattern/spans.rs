//! The nodes that wait for a value in a range, in interval trees.
//!
//! Each tree is a treap in the order of the spans' low ends, in which every entry knows the highest
//! end under it. Adding and removing take logarithmic time, and so does finding each span.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::range::{Edge, Probe, Span};
use super::tree::Link;

/// The entries of all the trees, by node. The caller keeps the roots.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Spans(Vec<Option<Entry>>);

#[derive(Serialize, Deserialize)]
struct Entry {
    low: Edge,
    high: Edge,
    highest: Edge,
    /// The node's, which orders equal low ends.
    serial: u64,
    children: [Link; 2],
}

impl Entry {
    fn priority(&self) -> u64 {
        xxh3_64(&self.serial.to_le_bytes())
    }
}

impl Spans {
    #[inline]
    pub(super) fn has(&self, node: usize) -> bool {
        self.0.get(node).is_some_and(Option::is_some)
    }

    /// Returns the new root.
    pub(super) fn add(&mut self, root: Link, node: usize, serial: u64, [low, high]: Span) -> Link {
        if self.0.len() <= node {
            self.0.resize_with(node + 1, || None);
        }
        let (highest, children) = (high.clone(), Default::default());
        self.0[node] = Some(Entry { low, high, highest, serial, children });
        Link::to(self.insert(root, node))
    }

    /// Returns the new root.
    pub(super) fn remove(&mut self, root: Link, node: usize) -> Link {
        let root = self.detach(root, node);
        self.0[node] = None;
        root
    }

    /// Visits the nodes that a probe finds, and returns how many entries that looked at.
    pub(super) fn search(&self, root: Link, probe: &Probe, found: &mut impl FnMut(usize)) -> usize {
        match probe {
            Probe::Inside(place) => self.holding(root, place, found),
            Probe::Outside(place) => {
                self.run(root, 0, &|entry| entry.low < *place, found)
                    + self.run(root, 1, &|entry| entry.low > *place, found)
            }
        }
    }

    fn holding(&self, root: Link, place: &Edge, found: &mut impl FnMut(usize)) -> usize {
        let Some(top) = root.get() else { return 0 };
        let Entry { low, high, highest, children: [left, right], .. } = self.entry(top);
        if highest < place {
            return 1;
        }
        let earlier = self.holding(*left, place, found);
        if place < low {
            return 1 + earlier;
        }
        if place <= high {
            found(top);
        }
        1 + earlier + self.holding(*right, place, found)
    }

    /// Visits the entries that are wanted, all of which are at one end. It skips most empty spans.
    fn run(
        &self,
        root: Link,
        end: usize,
        is_wanted: &impl Fn(&Entry) -> bool,
        found: &mut impl FnMut(usize),
    ) -> usize {
        let Some(top) = root.get() else { return 0 };
        let entry = self.entry(top);
        if entry.highest == Edge::Bottom {
            return 1;
        }
        let outer = self.run(entry.children[end], end, is_wanted, found);
        if !is_wanted(entry) {
            return 1 + outer;
        }
        found(top);
        1 + outer + self.run(entry.children[1 - end], end, is_wanted, found)
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }

    fn entry(&self, node: usize) -> &Entry {
        self.0[node].as_ref().expect("a tree links only to entries")
    }

    fn entry_mut(&mut self, node: usize) -> &mut Entry {
        self.0[node].as_mut().expect("a tree links only to entries")
    }

    /// Which of `top`'s children `node` belongs under.
    fn side(&self, top: usize, node: usize) -> usize {
        let [top, node] = [top, node].map(|node| self.entry(node));
        usize::from((&top.low, top.serial) < (&node.low, node.serial))
    }

    fn insert(&mut self, root: Link, node: usize) -> usize {
        let Some(top) = root.get() else { return node };
        let side = self.side(top, node);
        let child = self.insert(self.entry(top).children[side], node);
        if self.entry(child).priority() > self.entry(top).priority() {
            self.adopt(top, side, self.entry(child).children[1 - side]);
            self.adopt(child, 1 - side, Link::to(top));
            return child;
        }
        self.entry_mut(top).children[side] = Link::to(child);
        if self.entry(top).highest < self.entry(node).high {
            self.entry_mut(top).highest = self.entry(node).high.clone();
        }
        top
    }

    fn detach(&mut self, root: Link, node: usize) -> Link {
        let top = root.get().expect("the node is in the tree");
        if top == node {
            return self.merge(self.entry(node).children);
        }
        let side = self.side(top, node);
        let child = self.detach(self.entry(top).children[side], node);
        self.adopt(top, side, child);
        root
    }

    fn merge(&mut self, [left, right]: [Link; 2]) -> Link {
        let (Some(first), Some(last)) = (left.get(), right.get()) else {
            return if left.get().is_some() { left } else { right };
        };
        if self.entry(first).priority() > self.entry(last).priority() {
            let rest = self.merge([self.entry(first).children[1], right]);
            self.adopt(first, 1, rest);
            left
        } else {
            let rest = self.merge([left, self.entry(last).children[0]]);
            self.adopt(last, 0, rest);
            right
        }
    }

    fn adopt(&mut self, parent: usize, side: usize, child: Link) {
        self.entry_mut(parent).children[side] = child;
        let Entry { high, children, .. } = self.entry(parent);
        let under = children.iter().filter_map(|child| Some(&self.entry(child.get()?).highest));
        self.entry_mut(parent).highest = under.fold(high, Ord::max).clone();
    }
}
