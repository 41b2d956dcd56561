//! How many of its cases a sweep tries. A plain `cargo test` tries a sample, and CI tries the full set.

use std::env;

/// `RKE2W_FULL_SWEEPS=1` asks for the full set.
const VARIABLE: &str = "RKE2W_FULL_SWEEPS";

/// `full` in a full sweep, and otherwise `sampled`.
pub fn full_or_sampled<T>(full: T, sampled: T) -> T {
    if env::var_os(VARIABLE).is_some_and(|value| value == "1") { full } else { sampled }
}
