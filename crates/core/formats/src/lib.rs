//! Reads events from the files that people save.
