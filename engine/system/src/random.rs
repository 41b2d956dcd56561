//! The operating system's random numbers.

use rke2w_core::problem::Problem;
use rke2w_core::random::Random;

pub struct SystemRandom;

impl Random for SystemRandom {
    fn bytes(&self) -> Result<[u8; 32], Problem> {
        let mut bytes = [0; 32];
        getrandom::fill(&mut bytes)
            .map_err(|error| Problem::new(error).during("the system gives no random numbers"))?;
        Ok(bytes)
    }
}
