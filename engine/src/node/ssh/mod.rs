//! Node operations over SSH.
