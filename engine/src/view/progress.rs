//! A run in progress: a live line for each node on a terminal, and plain lines elsewhere.

use std::cell::RefCell;
use std::collections::HashMap;
use std::pin::Pin;
use std::time::{Duration, Instant};

use console::style;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use rke2w_core::cloud::Kind;
use rke2w_core::node::NodeName;
use rke2w_core::plan::{Step, StepId, Steps};
use rke2w_core::secret::mask;
use rke2w_runtime::{Outcome, Progress};

use crate::interrupt::{self, GracefulStop};
use crate::terminal;

/// The most live lines to show. They must fit the screen, or they cannot be redrawn.
const LIVE_LINES: usize = 20;
/// How often a plain log repeats what a step waits for, so that a quiet job does not look hung.
const REMINDER: Duration = Duration::from_secs(60);
const SHARED_LINE: &str = "cluster";

pub struct Display {
    start: Instant,
    /// One line for each node, and one shared by all other steps. The map is empty without a terminal.
    lines: RefCell<HashMap<String, Line>>,
    /// The last reason for waiting that each step logged, and when.
    said: RefCell<HashMap<StepId, (String, Instant)>>,
    _graceful_stop: GracefulStop,
}

struct Line {
    bar: ProgressBar,
    steps_left: usize,
}

impl Display {
    pub fn new(steps: &Steps, verbose: bool) -> Self {
        let screen = MultiProgress::new();
        let mut lines = HashMap::<String, Line>::new();
        if !screen.is_hidden() && !verbose {
            let width = steps.iter().map(|step| subject(step).len()).max().unwrap_or(0);
            let look =
                ProgressStyle::with_template("  {spinner:.cyan} {elapsed_precise:.dim} {prefix:.bold}  {wide_msg}")
                    .unwrap_or_else(|_| ProgressStyle::default_spinner());
            for step in steps.iter() {
                let subject =
                    Some(subject(step)).filter(|subject| lines.len() < LIVE_LINES || lines.contains_key(subject));
                let line =
                    lines.entry(subject.unwrap_or_else(|| SHARED_LINE.to_owned())).or_insert_with_key(|subject| {
                        let bar = screen.add(ProgressBar::new_spinner().with_style(look.clone()));
                        Line {
                            bar: bar.with_prefix(format!("{subject:width$}")).with_message("waiting"),
                            steps_left: 0,
                        }
                    });
                line.steps_left += 1;
                // A line shows only once it has been drawn.
                line.bar.tick();
            }
        }
        Self {
            start: Instant::now(),
            lines: lines.into(),
            said: RefCell::default(),
            _graceful_stop: GracefulStop::over(screen),
        }
    }

    /// Runs `live` on the step's line, or without a terminal logs `plain`.
    fn show(&self, step: &Step, plain: Option<String>, live: impl FnOnce(&mut Line)) {
        let mut lines = self.lines.borrow_mut();
        let own = Some(subject(step)).filter(|subject| lines.contains_key(subject));
        match (lines.get_mut(own.as_deref().unwrap_or(SHARED_LINE)), plain) {
            (Some(line), _) => live(line),
            (None, Some(plain)) => {
                let seconds = self.start.elapsed().as_secs();
                terminal::tell(&format!("[{:02}:{:02}] {}\n", seconds / 60, seconds % 60, mask(&plain)));
            }
            (None, None) => {}
        }
    }
}

impl Progress for Display {
    fn is_interrupted(&self) -> bool {
        interrupt::has_come()
    }

    fn interruption(&self) -> Pin<Box<dyn Future<Output = ()> + '_>> {
        Box::pin(interrupt::first_signal())
    }

    fn started(&self, step: &Step) {
        self.show(step, Some(step.action.to_string()), |line| {
            line.bar.enable_steady_tick(Duration::from_millis(120));
            line.bar.set_message(mask(&step.action.to_string()));
        });
    }

    fn waiting(&self, step: &Step, reason: &str) {
        let mut said = self.said.borrow_mut();
        let should_log = said.get(&step.id).is_none_or(|(last, when)| last != reason || when.elapsed() >= REMINDER);
        if should_log {
            said.insert(step.id, (reason.to_owned(), Instant::now()));
        }
        let plain = should_log.then(|| format!("{}: {reason}", step.action));
        self.show(step, plain, |line| line.bar.set_message(mask(reason).replace('\n', " ")));
    }

    fn ended(&self, step: &Step, outcome: Outcome) {
        let plain = match outcome {
            Outcome::Done => format!("{}: done", step.action),
            Outcome::Failed(problem) => format!("{}: failed: {problem}", step.action),
        };
        self.show(step, Some(plain.clone()), |line| {
            line.steps_left = line.steps_left.saturating_sub(1);
            match outcome {
                _ if line.bar.is_finished() => {}
                Outcome::Failed(_) => line.bar.abandon_with_message(style(mask(&plain)).red().for_stderr().to_string()),
                Outcome::Done if line.steps_left == 0 => {
                    line.bar.finish_with_message(style("done").green().for_stderr().to_string())
                }
                Outcome::Done => line.bar.set_message("waiting for its next step"),
            }
        });
    }
}

/// The node that a step belongs to, or the shared line.
fn subject(step: &Step) -> String {
    let machine = step.action.resource().filter(|key| key.kind == Kind::Machine).map(|key| key.name);
    machine.unwrap_or_else(|| step.action.node().map_or(SHARED_LINE, NodeName::as_str).to_owned())
}
