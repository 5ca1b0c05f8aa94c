//! One suite for each seam (forge, runtime, store), run on each of its implementations.
