//! The settings of an RC file.

use rke2w_sdk::driver::{LoginFile, LoginSources};
use rke2w_sdk::{Error, Result};

use super::malformed;
use super::rc::{self, Assignment, Fault, Value};
use super::settings::{self, Settings};

/// Takes only what the file sets, so that a project left in the environment cannot win over it.
pub fn read(file: &LoginFile, sources: &LoginSources) -> Result<Settings> {
    let path = &file.path;
    let needs_shell = |line: usize, cause: String| {
        Error::invalid(format!("{path}:{line}: {cause}"))
            .with_hint("write the value out, or source the file and leave out --credentials")
    };
    let assignments = rc::parse(&file.contents, &sources.variables).map_err(|fault| match fault {
        Fault::Malformed(mistake) => malformed(file, &mistake),
        Fault::NeedsShell { line, command } => {
            needs_shell(line, format!("only running the file would show what {command} does to the login"))
        }
    })?;
    let mut settings = Settings::default();
    for (variable, Assignment { value, line, is_exported }) in &assignments {
        let is_essential = settings::is_essential(variable);
        match value {
            Value::Computed if is_essential => {
                return Err(needs_shell(*line, format!("only running the file would give {variable} its value")));
            }
            Value::Computed => {}
            Value::Text(text) if is_essential && !is_exported && !text.is_empty() => {
                return Err(Error::invalid(format!(
                    "{path}:{line}: {variable} is not exported, so other tools log in without it"
                ))
                .with_hint("put `export` before it, or remove the line"));
            }
            Value::Text(text) => settings.set_variable(variable, text, format!("{path}:{line}")),
        }
    }
    Ok(settings)
}
