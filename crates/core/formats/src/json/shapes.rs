//! Reads JSON lines that differ from an earlier line only in their values.
//!
//! The text between a line's values is its *joints*: `{"time":`, `,"fuel":` and `}\n`. Those of valid
//! lines are kept in a tree. A line that alternates known joints with valid scalars is itself valid,
//! so checking it takes one comparison for each key and no look-up.

use crate::cell::{Cell, Syntax};
use crate::layout::Layout;

// Input whose keys never repeat must neither fill the memory nor slow the search.
const MAX_JOINT_BYTES: usize = 256 << 10;
const MAX_BRANCHES: usize = 64;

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
            let branch =
                branches.iter().find(|branch| rest.starts_with(branch.joint.as_bytes()))?;
            at += branch.joint.len();
            match branch.next {
                Next::End(shape) => return Some((shape, at)),
                Next::Value { fork } => branches = &self.forks[fork],
            }
            while bytes.get(at) == Some(&b' ') {
                at += 1;
            }
            let (cell, end) = scalar(text, at)?;
            cells.push(cell);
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
        self.forks[fork].push(Branch { joint: joint.into(), next });
        self.is_crowded |= self.forks[fork].len() >= MAX_BRANCHES;
    }
}

/// The number, keyword or string without escapes that starts at `start`, and where it ends.
#[inline]
fn scalar(text: &str, start: usize) -> Option<(Cell<'_>, usize)> {
    let bytes = text.as_bytes();
    let keyword =
        |word: &str| bytes[start..].starts_with(word.as_bytes()).then(|| start + word.len());
    let (syntax, end) = match bytes.get(start)? {
        b'"' => {
            let quote = closing_quote(bytes, start + 1)?;
            return Some((Cell::new(text.get(start + 1..quote)?, Syntax::String), quote + 1));
        }
        b't' => (Syntax::Boolean, keyword("true")?),
        b'f' => (Syntax::Boolean, keyword("false")?),
        b'n' => (Syntax::Null, keyword("null")?),
        _ => (Syntax::Number, number_end(bytes, start)?),
    };
    Some((Cell::new(text.get(start..end)?, syntax), end))
}

#[inline]
fn closing_quote(bytes: &[u8], from: usize) -> Option<usize> {
    let is_special = |&byte: &u8| matches!(byte, b'"' | b'\\' | ..0x20);
    let at = from + bytes[from..].iter().position(is_special)?;
    (bytes[at] == b'"').then_some(at)
}

#[inline]
fn number_end(bytes: &[u8], start: usize) -> Option<usize> {
    let digits_end = |from: usize| {
        let count = bytes[from..].iter().position(|byte| !byte.is_ascii_digit())?;
        (count > 0).then_some(from + count)
    };
    let mut at = start + usize::from(bytes[start] == b'-');
    at = if *bytes.get(at)? == b'0' { at + 1 } else { digits_end(at)? };
    if *bytes.get(at)? == b'.' {
        at = digits_end(at + 1)?;
    }
    if matches!(bytes.get(at)?, b'e' | b'E') {
        at += 1 + usize::from(matches!(bytes.get(at + 1)?, b'+' | b'-'));
        at = digits_end(at)?;
    }
    Some(at)
}
