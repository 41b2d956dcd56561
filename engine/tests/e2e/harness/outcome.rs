//! What one run of rke2w did, and assertions that show all of it when they fail.

use std::fmt;

use serde_json::Value;

pub struct Outcome {
    pub arguments: String,
    /// None if it was killed.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == Some(code), "expected exit code {code}\n{self}");
        self
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn fails(self) -> Self {
        self.exits(1)
    }

    /// On either stream, wherever the lines are wrapped.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.unwrapped().contains(words), "expected to read `{words}`\n{self}");
        self
    }

    #[track_caller]
    pub fn never_says(self, words: &str) -> Self {
        assert!(!self.unwrapped().contains(words), "expected not to read `{words}`\n{self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("stdout is not JSON: {error}\n{self}"))
    }

    /// A JSON plan has a warning with these words.
    #[track_caller]
    pub fn warns(self, words: &str) -> Self {
        assert!(self.json()["warnings"].to_string().contains(words), "expected a warning of `{words}`\n{self}");
        self
    }

    pub fn text(&self) -> String {
        format!("{}\n{}", self.stdout, self.stderr)
    }

    fn unwrapped(&self) -> String {
        self.text().split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { arguments, code, stdout, stderr } = self;
        write!(f, "$ rke2w {arguments}\n--- exit code: {code:?}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}
