//! What each sensor means.
