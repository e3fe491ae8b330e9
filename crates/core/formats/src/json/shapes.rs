//! Reads JSON lines that differ from an earlier line only in their values.
//!
//! The text between a line's values is its *joints*: `{"time":`, `,"fuel":` and `}\n`. Those of
//! valid lines are kept in a tree. A line that alternates known joints with valid scalars is itself
//! valid, so checking it takes one comparison for each key and no look-up.

use super::scalar;
use crate::cell::{Cell, Syntax};
use crate::layout::Layout;

// Input whose keys never repeat must neither fill the memory nor slow the search.
const MAX_JOINT_BYTES: usize = 256 << 10;
const MAX_BRANCHES: usize = 64;

const HEAD_BYTES: usize = size_of::<u128>();

/// Stands for one sequence of joints.
#[derive(Clone, Copy)]
pub(super) struct Shape(usize);

/// The shapes of the lines seen so far.
#[derive(Default)]
pub(super) struct Shapes {
    /// For each place in a line, the joints that may come next. The first is the line's start.
    forks: Vec<Vec<Branch>>,
    layouts: Vec<Layout>,
    joint_bytes: usize,
    is_crowded: bool,
}

struct Branch {
    joint: Box<str>,
    /// Most joints fit in one masked comparison, which is cheaper than a call to `memcmp`.
    head: u128,
    mask: u128,
    next: Next,
}

#[derive(Clone, Copy)]
enum Next {
    Value { fork: usize },
    End(Shape),
}

/// Cuts a valid line at `values`, which are slices of it.
pub(super) fn joints<'a>(line: &'a str, values: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut joints = Vec::new();
    let mut from = 0;
    for value in values {
        let start = value.as_ptr().addr() - line.as_ptr().addr();
        // Ending each at its colon keeps any joint from being the start of another.
        joints.push(line[from..start].trim_ascii_end());
        from = start + value.len();
    }
    joints.push(&line[from..]);
    joints
}

impl Shapes {
    /// Cuts the first line of `text` into `cells`, if it has a known shape and plain values.
    /// Returns its shape and length.
    #[inline]
    pub(super) fn scan<'a>(
        &self,
        text: &'a str,
        cells: &mut Vec<Cell<'a>>,
    ) -> Option<(Shape, usize)> {
        let bytes = text.as_bytes();
        let mut branches = self.forks.first()?;
        let mut at = 0;
        cells.clear();
        loop {
            let rest = bytes.get(at..)?;
            let branch = branches.iter().find(|branch| branch.starts(rest))?;
            at += branch.joint.len();
            match branch.next {
                Next::End(shape) => return Some((shape, at)),
                Next::Value { fork } => branches = &self.forks[fork],
            }
            if bytes.get(at) == Some(&b' ') {
                at += 1;
            }
            let (syntax, end) = scalar::scan(bytes, at)?;
            let quote = usize::from(syntax == Syntax::String);
            cells.push(Cell::new(text.get(at + quote..end - quote)?, syntax));
            at = end;
        }
    }

    #[inline]
    pub(super) fn layout(&mut self, shape: Shape) -> &mut Layout {
        &mut self.layouts[shape.0]
    }

    pub(super) fn is_empty(&self) -> bool {
        self.layouts.is_empty()
    }

    pub(super) fn find(&self, joints: &[&str]) -> Option<Shape> {
        let mut fork = 0;
        for joint in joints {
            match self.follow(fork, joint)? {
                Next::Value { fork: next } => fork = next,
                Next::End(shape) => return Some(shape),
            }
        }
        None
    }

    /// Adds a shape that [`Shapes::find`] does not know. This may forget all others.
    pub(super) fn insert(&mut self, joints: &[&str], layout: Layout) -> Shape {
        if self.is_empty() || self.is_crowded || self.joint_bytes > MAX_JOINT_BYTES {
            *self = Self { forks: vec![Vec::new()], ..Self::default() };
        }
        // Shared joints count too, because each layout has its own copy of the names.
        self.joint_bytes += joints.iter().map(|joint| joint.len()).sum::<usize>();

        let (last, joints) = joints.split_last().expect("a line has an end");
        let mut fork = 0;
        for joint in joints {
            if let Some(Next::Value { fork: next }) = self.follow(fork, joint) {
                fork = next;
            } else {
                self.add_branch(fork, joint, Next::Value { fork: self.forks.len() });
                fork = self.forks.len();
                self.forks.push(Vec::new());
            }
        }
        let shape = Shape(self.layouts.len());
        self.add_branch(fork, last, Next::End(shape));
        self.layouts.push(layout);
        shape
    }

    fn follow(&self, fork: usize, joint: &str) -> Option<Next> {
        let branch = self.forks.get(fork)?.iter().find(|branch| &*branch.joint == joint)?;
        Some(branch.next)
    }

    fn add_branch(&mut self, fork: usize, joint: &str, next: Next) {
        self.forks[fork].push(Branch::new(joint, next));
        self.is_crowded |= self.forks[fork].len() >= MAX_BRANCHES;
    }
}

impl Branch {
    fn new(joint: &str, next: Next) -> Self {
        let length = joint.len().min(HEAD_BYTES);
        let (mut head, mut mask) = ([0; HEAD_BYTES], [0; HEAD_BYTES]);
        head[..length].copy_from_slice(&joint.as_bytes()[..length]);
        mask[..length].fill(0xff);
        Self {
            joint: joint.into(),
            head: u128::from_ne_bytes(head),
            mask: u128::from_ne_bytes(mask),
            next,
        }
    }

    #[inline]
    fn starts(&self, text: &[u8]) -> bool {
        match text.first_chunk() {
            Some(&head) if self.joint.len() <= HEAD_BYTES => {
                u128::from_ne_bytes(head) & self.mask == self.head
            }
            _ => text.starts_with(self.joint.as_bytes()),
        }
    }
}
