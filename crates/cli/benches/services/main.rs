//! The services under load.
fn main() {}
