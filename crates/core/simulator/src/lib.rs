//! A seeded fleet of trucks, with its ground truth.
