//! What is known of a shell's variables while a file is read.

use std::collections::BTreeMap;

use super::Fault;
use crate::login::yaml::Mistake;

/// The most bytes that expanding variables and calling functions may add to a file.
const MAX_EXPANDED_BYTES: usize = 4 << 20;
/// What one repeated change counts as.
pub const BYTES_PER_CHANGE: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Text(String),
    /// The value is known only by running the file: it comes from a command, a prompt, a condition or a variable that
    /// the driver cannot see.
    Computed,
}

/// A variable that the file sets.
#[derive(Debug, PartialEq, Eq)]
pub struct Assignment {
    pub value: Value,
    pub line: usize,
    /// Whether the commands that a shell starts would get it. In a file that exports nothing, all count as exported.
    pub is_exported: bool,
}

/// One thing that a command does to the shell.
#[derive(Clone)]
pub enum Change {
    Set(String, Value),
    Unset(String),
    /// Unsets variables whose names are not written out.
    UnsetAny,
    Export(String),
    /// `set -a` and `set +a`.
    ExportAll(bool),
    /// `readonly`.
    Freeze(String),
    /// The shell will alter the values that the variable is given.
    Unsettle(String),
    /// A `return` that may or may not be reached.
    MayReturn,
    /// A command, so described, that could set any variable.
    Anything(&'static str),
}

#[derive(Default)]
struct Variable {
    value: Option<Value>,
    /// Where the file changed it last. `None` if its value is the environment's.
    line: Option<usize>,
    is_exported: bool,
    is_frozen: bool,
    /// No later change gives it a known value.
    is_unsettled: bool,
}

#[derive(Default)]
pub struct Variables {
    known: BTreeMap<String, Variable>,
    /// The assignments of the command that is being read, each with its line. Its later words see them.
    pub pending: BTreeMap<String, (Value, usize)>,
    exports_all: bool,
    exports_any: bool,
    names_project: bool,
    /// The line of the last `return` that may be reached, and whether the file had named a project by then.
    possible_return: Option<(usize, bool)>,
    expanded_bytes: usize,
}

impl Variables {
    pub fn inheriting(environment: &[(String, String)]) -> Self {
        let inherited = |(name, text): &(String, String)| {
            let value = Some(Value::Text(text.clone()));
            (name.clone(), Variable { value, is_exported: true, ..Variable::default() })
        };
        Self { known: environment.iter().map(inherited).collect(), ..Self::default() }
    }

    /// Returns `None` for a variable that is surely unset.
    pub fn get(&self, name: &str) -> Option<&Value> {
        match (self.pending.get(name), self.known.get(name)) {
            (Some((value, _)), _) => Some(value),
            (None, Some(variable)) => variable.value.as_ref(),
            (None, None) => unseen(name),
        }
    }

    pub fn spend(&mut self, bytes: usize, line: usize) -> Result<(), Mistake> {
        self.expanded_bytes += bytes;
        if self.expanded_bytes > MAX_EXPANDED_BYTES {
            return Err(Mistake { line, cause: "its variables and functions expand to more than 4 MiB".into() });
        }
        Ok(())
    }

    /// Makes a change. One that is not sure to happen leaves its variable's value open.
    pub fn change(&mut self, change: &Change, line: usize, is_sure: bool) -> Result<(), Fault> {
        match change {
            // Some shells give up on the rest of the line then, and others on the file.
            Change::Set(name, _) | Change::Unset(name) if self.known.get(name).is_some_and(|it| it.is_frozen) => {
                return Err(Fault::NeedsShell { line, command: "a change of a read-only variable" });
            }
            Change::Set(name, value) => {
                let (is_sure, exports_all) = (self.stays_settled(name) && is_sure, self.exports_all);
                self.names_project |= chooses_project(name);
                let variable = self.entry(name);
                variable.value = Some(if is_sure { value.clone() } else { Value::Computed });
                variable.line = Some(line);
                variable.is_exported |= exports_all;
            }
            Change::Unset(name) => match self.stays_settled(name) && is_sure {
                true => *self.entry(name) = Variable::default(),
                false => self.entry(name).doubt(line),
            },
            Change::UnsetAny => {
                self.spend(self.known.len() * BYTES_PER_CHANGE, line)?;
                self.known.values_mut().for_each(|variable| variable.doubt(line));
            }
            Change::Export(name) => {
                self.exports_any |= name.starts_with("OS_");
                self.entry(name).is_exported |= is_sure;
            }
            Change::ExportAll(is_on) => self.exports_all = *is_on && is_sure,
            Change::Freeze(name) => self.entry(name).is_frozen = true,
            Change::Unsettle(name) => self.entry(name).is_unsettled = true,
            Change::MayReturn => self.possible_return = Some((line, self.names_project)),
            Change::Anything(command) => return Err(Fault::NeedsShell { line, command }),
        }
        Ok(())
    }

    /// Whether a change can give the variable a known value. A file that returns early leaves a part of its login. That
    /// is another login only if the rest of the file would have changed what was set by then, or would have chosen the
    /// project anew.
    fn stays_settled(&mut self, name: &str) -> bool {
        let possible_return = self.possible_return;
        let variable = self.entry(name);
        variable.is_unsettled |= possible_return.is_some_and(|(line, named_project)| {
            variable.line.is_some_and(|set| set <= line) || (named_project && chooses_project(name))
        });
        !variable.is_unsettled
    }

    fn entry(&mut self, name: &str) -> &mut Variable {
        let unknown = || Variable { value: unseen(name).cloned(), ..Variable::default() };
        self.known.entry(name.to_owned()).or_insert_with(unknown)
    }

    pub fn into_assignments(self) -> BTreeMap<String, Assignment> {
        let assignment = |(name, variable): (String, Variable)| {
            let is_exported = variable.is_exported || !self.exports_any;
            Some((name, Assignment { value: variable.value?, line: variable.line?, is_exported }))
        };
        self.known.into_iter().filter_map(assignment).collect()
    }
}

impl Variable {
    /// The variable may have been unset at this line.
    fn doubt(&mut self, line: usize) {
        if self.value.is_some() {
            (self.value, self.line) = (Some(Value::Computed), self.line.and(Some(line)));
        }
    }
}

/// The value of a variable that neither the file nor the environment has. The driver is shown only `OS_*`.
fn unseen(name: &str) -> Option<&'static Value> {
    (!name.starts_with("OS_")).then_some(&Value::Computed)
}

fn chooses_project(name: &str) -> bool {
    ["OS_PROJECT_", "OS_TENANT_", "OS_APPLICATION_CREDENTIAL_", "OS_CLOUD"].iter().any(|start| name.starts_with(start))
}

pub fn is_name_part(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}
