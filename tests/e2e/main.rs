//! The product through its public API and command line.
