//! Reads JSON lines that differ from an earlier line only in their values.
//!
//! The text between a line's values is its *joints*: `{"time":`, `,"fuel":` and `}\n`. Those of
//! valid lines are kept in a tree. A line that alternates known joints with valid scalars is itself
//! valid, so checking it takes one comparison for each key and no look-up.

use std::iter;

use super::scalar::{self, Scalar};
use super::word;

// Input whose keys never repeat must neither fill the memory nor slow the search.
const MAX_JOINT_BYTES: usize = 256 << 10;
const MAX_BRANCHES: usize = 64;

/// Joints are cut into pieces that one masked comparison covers, which is cheaper than `memcmp`.
const PIECE_BYTES: usize = size_of::<u128>();

/// Room for a piece, a space and the start of a value.
const WINDOW_BYTES: usize = PIECE_BYTES + 1 + scalar::AHEAD_BYTES;

/// The place of no node.
const NOWHERE: usize = usize::MAX;

/// Stands for one sequence of joints.
#[derive(Clone, Copy)]
pub(super) struct Shape(usize);

/// The joints of one line.
pub(super) struct Joints(Vec<Piece>);

/// The shapes of the lines seen so far, each with a `T`.
pub(super) struct Shapes<T> {
    /// A tree, whose first node starts a line.
    nodes: Vec<Node>,
    meanings: Vec<T>,
    joint_bytes: usize,
    is_crowded: bool,
}

#[derive(Clone, Copy, PartialEq)]
struct Piece {
    bytes: u128,
    mask: u128,
    length: usize,
    then: Then,
}

/// What comes after a piece.
#[derive(Clone, Copy, PartialEq)]
enum Then {
    Piece,
    Value { column: usize },
    End,
}

struct Node {
    piece: Piece,
    /// The first node to try after this one or, at the end of a line, its shape.
    next: usize,
    /// The node to try instead of this one.
    otherwise: usize,
}

impl Joints {
    /// Cuts a valid line at `values`, which are slices of it, each with its column.
    pub(super) fn around<'a>(
        line: &'a str,
        values: impl Iterator<Item = (usize, &'a str)>,
    ) -> Self {
        let mut joints = Self(Vec::with_capacity(2 * values.size_hint().0 + 1));
        let mut from = 0;
        for (column, value) in values {
            let start = value.as_ptr().addr() - line.as_ptr().addr();
            // Ending each at its colon keeps it from being the start of another key's.
            joints.push(line[from..start].trim_ascii_end(), Then::Value { column });
            from = start + value.len();
        }
        joints.push(&line[from..], Then::End);
        joints
    }

    fn push(&mut self, joint: &str, then: Then) {
        let mut pieces = joint.as_bytes().chunks(PIECE_BYTES);
        while let Some(piece) = pieces.next() {
            self.0.push(Piece {
                bytes: u128::from_le_bytes(*word::window(piece, 0, &mut None)),
                mask: u128::MAX >> (8 * (PIECE_BYTES - piece.len())),
                length: piece.len(),
                then: if pieces.len() == 0 { then } else { Then::Piece },
            });
        }
    }
}

impl<T> Default for Shapes<T> {
    fn default() -> Self {
        Self { nodes: Vec::new(), meanings: Vec::new(), joint_bytes: 0, is_crowded: false }
    }
}

impl<T> Shapes<T> {
    /// Passes on each value of the first line of `text`, with its column. Returns the line's shape
    /// and length, if the shape is known and all values are scalars.
    #[inline(always)]
    pub(super) fn scan(
        &self,
        text: &str,
        mut take: impl FnMut(usize, Scalar),
    ) -> Option<(Shape, usize)> {
        let (bytes, nodes) = (text.as_bytes(), self.nodes.as_slice());
        let (mut node, mut at) = (nodes.first()?, 0);
        let mut spare = None;
        loop {
            let window = word::window::<WINDOW_BYTES>(bytes, at, &mut spare);
            let head = u128::from_le_bytes(*window.first_chunk()?);
            while head & node.piece.mask != node.piece.bytes {
                node = nodes.get(node.otherwise)?;
            }
            at += node.piece.length;
            if let Then::Value { column } = node.piece.then {
                let after_piece = window.get(node.piece.length..)?;
                let mut ahead = after_piece.first_chunk()?;
                if ahead[0] == b' ' {
                    (at, ahead) = (at + 1, after_piece[1..].first_chunk()?);
                }
                let (scalar, end) = scalar::scan(bytes, at, ahead)?;
                take(column, scalar);
                at = end;
            } else if node.piece.then == Then::End {
                return Some((Shape(node.next), at));
            }
            node = nodes.get(node.next)?;
        }
    }

    #[inline]
    pub(super) fn meaning(&mut self, shape: Shape) -> &mut T {
        &mut self.meanings[shape.0]
    }

    pub(super) fn is_empty(&self) -> bool {
        self.meanings.is_empty()
    }

    pub(super) fn find(&self, joints: &Joints) -> Option<Shape> {
        joints.0.iter().try_fold(0, |first, piece| self.follow(first, piece)).map(Shape)
    }

    /// Adds a shape that [`Shapes::find`] does not know. This may forget all others.
    pub(super) fn insert(&mut self, Joints(pieces): &Joints, meaning: T) -> Shape {
        if self.is_crowded || self.joint_bytes > MAX_JOINT_BYTES {
            *self = Self::default();
        }
        // Shared joints count too, because each meaning may have its own copy of the names.
        self.joint_bytes += pieces.iter().map(|piece| piece.length).sum::<usize>();

        let (mut first, mut shared) = (0, 0);
        while let Some(next) = self.follow(first, &pieces[shared]) {
            (first, shared) = (next, shared + 1);
        }
        self.is_crowded |= self.branches(first).count() + 1 >= MAX_BRANCHES;
        if let Some(last) = self.branches(first).last() {
            self.nodes[last].otherwise = self.nodes.len();
        }
        let shape = Shape(self.meanings.len());
        for &piece in &pieces[shared..] {
            let next = if piece.then == Then::End { shape.0 } else { self.nodes.len() + 1 };
            self.nodes.push(Node { piece, next, otherwise: NOWHERE });
        }
        self.meanings.push(meaning);
        shape
    }

    /// The node `first`, and those that are tried instead of it.
    fn branches(&self, first: usize) -> impl Iterator<Item = usize> {
        let existing = |at: usize| (at < self.nodes.len()).then_some(at);
        iter::successors(existing(first), move |&at| existing(self.nodes[at].otherwise))
    }

    fn follow(&self, first: usize, piece: &Piece) -> Option<usize> {
        let mut nodes = self.branches(first).map(|at| &self.nodes[at]);
        Some(nodes.find(|node| node.piece == *piece)?.next)
    }
}
