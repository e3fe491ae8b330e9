//! Turns rule text into a checked plan, with diagnostics.
