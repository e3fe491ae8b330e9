//! Turns the progress of open attempts into probabilities.
