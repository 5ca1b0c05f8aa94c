//! Refusals as git and the forges word them, and what each is taken to mean.
