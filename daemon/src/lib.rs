//! berthd, the first process of a machine.
