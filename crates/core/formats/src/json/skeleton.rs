//! A fast path for JSON lines that differ from an earlier line only in their values.
//!
//! The text between a line's values is its *separators*: `{"time":`, `,"fuel":` and the closing
//! brace with the line end. Their sequence is the line's *skeleton*. The skeletons of valid lines
//! are kept in a trie. A line that alternates a known skeleton's separators with valid scalars is
//! itself valid, so checking it takes one comparison for each key and no hashing.

use std::iter;

use super::scalar::{self, Scalar};
use super::word;

/// The trie is cleared once its separators exceed this size, which bounds its memory on input whose
/// keys never repeat.
const MAX_SEPARATOR_BYTES: usize = 256 << 10;
/// The trie is cleared once a node has this many children, since they are searched linearly.
const MAX_BRANCHES: usize = 64;

/// The length of a segment. Separators are cut into segments that one masked 128-bit comparison
/// covers, which is faster than `memcmp`.
const SEGMENT_BYTES: usize = size_of::<u128>();

/// How many bytes the scan reads at once: enough for a segment, a space and the start of a value.
const WINDOW_BYTES: usize = SEGMENT_BYTES + 1 + scalar::AHEAD_BYTES;

/// The index that stands for a missing node.
const NO_NODE: usize = usize::MAX;

/// Identifies one skeleton in a [`SkeletonTrie`].
#[derive(Clone, Copy)]
pub(crate) struct SkeletonId(usize);

/// The separators of one line, cut into segments.
pub(crate) struct Separators(Vec<Segment>);

/// The skeletons of the lines seen so far, each with data of type `T`.
pub(crate) struct SkeletonTrie<T> {
    /// The trie in first-child, next-sibling form. Node 0 matches the start of a line.
    nodes: Vec<TrieNode>,
    /// The data of each skeleton, indexed by [`SkeletonId`].
    data: Vec<T>,
    /// The total length of all skeletons' separators, for [`MAX_SEPARATOR_BYTES`].
    separator_bytes: usize,
    /// Whether some node has reached [`MAX_BRANCHES`] children.
    is_full: bool,
}

/// Up to [`SEGMENT_BYTES`] bytes of a separator.
#[derive(Clone, Copy, PartialEq)]
struct Segment {
    /// The segment's bytes in little-endian order, padded with zeros.
    bytes: u128,
    /// Selects the segment's bytes from a 128-bit load: all ones in the first `length` bytes.
    mask: u128,
    length: usize,
    then: Follower,
}

/// What follows a segment in its line.
#[derive(Clone, Copy, PartialEq)]
enum Follower {
    /// Another segment of the same separator.
    Segment,
    /// The value of this column.
    Value { column: usize },
    /// The end of the line.
    End,
}

/// A node of the trie, which matches one segment.
struct TrieNode {
    segment: Segment,
    /// The index of the first child node or, if this node ends a line, the index of the skeleton.
    next: usize,
    /// The node to try if this node's segment does not match.
    sibling: usize,
}

impl Separators {
    /// The separators of a valid line. `values` are the slices of `line` to cut out, each with its
    /// column.
    pub(crate) fn around<'a>(
        line: &'a str,
        values: impl Iterator<Item = (usize, &'a str)>,
    ) -> Self {
        let mut separators = Self(Vec::with_capacity(2 * values.size_hint().0 + 1));
        let mut from = 0;
        for (column, value) in values {
            let start = value.as_ptr().addr() - line.as_ptr().addr();
            // Trim the space after the colon. Each separator then ends in its colon, so it cannot
            // be a prefix of another key's separator.
            separators.push(line[from..start].trim_ascii_end(), Follower::Value { column });
            from = start + value.len();
        }
        separators.push(&line[from..], Follower::End);
        separators
    }

    /// Cuts `separator` into segments and appends them. `then` is what follows the separator.
    fn push(&mut self, separator: &str, then: Follower) {
        let mut segments = separator.as_bytes().chunks(SEGMENT_BYTES);
        while let Some(segment) = segments.next() {
            self.0.push(Segment {
                bytes: u128::from_le_bytes(*word::bytes_ahead(segment, 0, &mut None)),
                mask: u128::MAX >> (8 * (SEGMENT_BYTES - segment.len())),
                length: segment.len(),
                then: if segments.len() == 0 { then } else { Follower::Segment },
            });
        }
    }
}

impl<T> Default for SkeletonTrie<T> {
    fn default() -> Self {
        Self { nodes: Vec::new(), data: Vec::new(), separator_bytes: 0, is_full: false }
    }
}

impl<T> SkeletonTrie<T> {
    /// Matches the first line of `text`, and passes each value to `take` with its column. Returns
    /// the line's skeleton and length, or `None` if the skeleton is unknown or a value is not a
    /// scalar.
    #[inline(always)]
    pub(crate) fn scan(
        &self,
        text: &str,
        mut take: impl FnMut(usize, Scalar),
    ) -> Option<(SkeletonId, usize)> {
        let bytes = text.as_bytes();
        let nodes = self.nodes.as_slice();
        let (mut node, mut at) = (nodes.first()?, 0);
        let mut spare = None;
        loop {
            let window = word::bytes_ahead::<WINDOW_BYTES>(bytes, at, &mut spare);
            let head = u128::from_le_bytes(*window.first_chunk()?);
            while head & node.segment.mask != node.segment.bytes {
                node = nodes.get(node.sibling)?;
            }
            at += node.segment.length;
            if let Follower::Value { column } = node.segment.then {
                let after_segment = window.get(node.segment.length..)?;
                let mut ahead = after_segment.first_chunk()?;
                if ahead[0] == b' ' {
                    (at, ahead) = (at + 1, after_segment[1..].first_chunk()?);
                }
                let (scalar, end) = scalar::scan(bytes, at, ahead)?;
                take(column, scalar);
                at = end;
            } else if node.segment.then == Follower::End {
                return Some((SkeletonId(node.next), at));
            }
            node = nodes.get(node.next)?;
        }
    }

    #[inline]
    pub(crate) fn data(&mut self, skeleton: SkeletonId) -> &mut T {
        &mut self.data[skeleton.0]
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.data.is_empty()
    }

    pub(crate) fn find(&self, separators: &Separators) -> Option<SkeletonId> {
        let mut segments = separators.0.iter();
        segments.try_fold(0, |first, segment| self.follow(first, segment)).map(SkeletonId)
    }

    /// Adds a skeleton that [`Self::find`] does not know. If a limit has been reached, all others
    /// are dropped first.
    pub(crate) fn insert(&mut self, Separators(segments): &Separators, data: T) -> SkeletonId {
        if self.is_full || self.separator_bytes > MAX_SEPARATOR_BYTES {
            *self = Self::default();
        }
        // Count even the separators that are already in the trie, because each skeleton's data may
        // have its own copy of the key names.
        self.separator_bytes += segments.iter().map(|segment| segment.length).sum::<usize>();

        let (mut first, mut shared) = (0, 0);
        while let Some(next) = self.follow(first, &segments[shared]) {
            (first, shared) = (next, shared + 1);
        }
        self.is_full |= self.branches(first).count() + 1 >= MAX_BRANCHES;
        if let Some(last) = self.branches(first).last() {
            self.nodes[last].sibling = self.nodes.len();
        }
        let skeleton = SkeletonId(self.data.len());
        for &segment in &segments[shared..] {
            let next =
                if segment.then == Follower::End { skeleton.0 } else { self.nodes.len() + 1 };
            self.nodes.push(TrieNode { segment, next, sibling: NO_NODE });
        }
        self.data.push(data);
        skeleton
    }

    /// The node `first` and its later siblings.
    fn branches(&self, first: usize) -> impl Iterator<Item = usize> {
        let existing = |at: usize| (at < self.nodes.len()).then_some(at);
        iter::successors(existing(first), move |&at| existing(self.nodes[at].sibling))
    }

    /// Finds `segment` among the node `first` and its siblings, and returns that node's
    /// [`TrieNode::next`].
    fn follow(&self, first: usize, segment: &Segment) -> Option<usize> {
        let mut nodes = self.branches(first).map(|at| &self.nodes[at]);
        Some(nodes.find(|node| node.segment == *segment)?.next)
    }
}
