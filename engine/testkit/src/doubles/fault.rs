//! Failures that a test arranges.

use std::ops::RangeInclusive;

use super::openstack::Request;

#[derive(Debug)]
pub struct Fault {
    method: &'static str,
    path: &'static str,
    effect: Effect,
    /// Which of the matching requests trigger the fault, counted from 1.
    turns: RangeInclusive<usize>,
    matched: usize,
}

#[derive(Debug, Clone, Copy)]
pub enum Effect {
    Refuse(u16),
    LoseReply(u16),
    ExpireTokens,
}

/// Each constructor's fault is triggered by the first request with this method whose path and query contain `path`.
impl Fault {
    /// The request has no effect.
    pub fn refuse(method: &'static str, path: &'static str, status: u16) -> Self {
        Self::new(method, path, Effect::Refuse(status))
    }

    /// The request takes effect, but the client gets this status.
    pub fn lose_reply(method: &'static str, path: &'static str, status: u16) -> Self {
        Self::new(method, path, Effect::LoseReply(status))
    }

    /// All tokens expire just before the request.
    pub fn expire_tokens(method: &'static str, path: &'static str) -> Self {
        Self::new(method, path, Effect::ExpireTokens)
    }

    fn new(method: &'static str, path: &'static str, effect: Effect) -> Self {
        Self { method, path, effect, turns: 1..=1, matched: 0 }
    }

    pub fn on_turns(self, turns: RangeInclusive<usize>) -> Self {
        Self { turns, ..self }
    }

    pub fn always(self) -> Self {
        self.on_turns(1..=usize::MAX)
    }

    pub fn meet(&mut self, request: &Request) -> Option<Effect> {
        if !request.is(self.method, self.path) {
            return None;
        }
        self.matched += 1;
        self.turns.contains(&self.matched).then_some(self.effect)
    }

    pub fn has_struck(&self) -> bool {
        self.matched >= *self.turns.start()
    }
}
