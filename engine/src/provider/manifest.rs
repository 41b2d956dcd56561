//! `plugin.toml`: what a provider is, and what it asks of the host. It is read before any of the
//! component is compiled.

use std::path::PathBuf;

use itertools::Itertools;
use serde::Deserialize;
use wasmparser::{Parser, Payload};

use super::policy::HostPattern;
use crate::problem::Problem;

const SECTION: &str = "rke2w-manifest";

/// The name that the file given with `--credentials` has for a driver.
pub const EXPLICIT_FILE: &str = "explicit";

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub name: String,
    pub version: String,
    pub description: String,
    /// The built-in provider whose driver a profile goes with.
    pub driver: Option<String>,
    #[serde(default)]
    pub hosts: Vec<HostPattern>,
    #[serde(default)]
    pub login: LoginNeeds,
}

/// What the host reads for a driver to pick a login from.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LoginNeeds {
    /// Names, or prefixes with a trailing `*`.
    pub variables: Vec<String>,
    pub files: Vec<FileNeed>,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileNeed {
    pub name: String,
    /// The first that exists wins.
    pub paths: Vec<Location>,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(from = "String")]
pub enum Location {
    /// `$NAME`: the whole path is in a variable.
    Variable(String),
    /// `$CONFIG/…`
    Config(PathBuf),
    /// `~/…`
    Home(PathBuf),
    Plain(PathBuf),
}

impl From<String> for Location {
    fn from(text: String) -> Self {
        if let Some(rest) = text.strip_prefix("$CONFIG/") {
            Self::Config(rest.into())
        } else if let Some(rest) = text.strip_prefix("~/") {
            Self::Home(rest.into())
        } else if let Some(name) = text.strip_prefix('$') {
            Self::Variable(name.into())
        } else {
            Self::Plain(text.into())
        }
    }
}

impl Manifest {
    pub fn embedded_in(component: &[u8]) -> Result<Self, Problem> {
        if !Parser::is_component(component) {
            return Err(Problem::new("it is not a WebAssembly component")
                .hint("a provider is a component; a plain module must be wrapped in one first"));
        }
        let mut sections = Vec::new();
        // This descends into the core modules, which is where a compiler leaves the section.
        for payload in Parser::new(0).parse_all(component) {
            let payload = payload.map_err(|error| {
                Problem::new(format!("the component is damaged: {error}")).hint("build or download it again")
            })?;
            if let Payload::CustomSection(section) = payload
                && section.name() == SECTION
            {
                sections.push(section.data());
            }
        }
        match sections.as_slice() {
            [text] => Self::parse(text),
            found => Err(Problem::new(format!("it holds {} manifests instead of one", found.len()))
                .hint(format!("a provider embeds its plugin.toml in a custom section named `{SECTION}`"))),
        }
    }

    fn parse(text: &[u8]) -> Result<Self, Problem> {
        let invalid = |cause: &str| {
            Problem::new(format!("its plugin.toml is invalid: {cause}")).hint("correct it and build the provider again")
        };
        let manifest: Self =
            toml::from_slice(text).map_err(|error| invalid(error.message()).evidence(error.to_string()))?;
        manifest.check().map_err(|cause| invalid(&cause))?;
        Ok(manifest)
    }

    fn check(&self) -> Result<(), String> {
        if !super::addons::is_label(&self.name, 32) {
            return Err(format!("the name {:?} is not 1 to 32 characters from a-z, 0-9 and -", self.name));
        }
        if self.driver.is_some() && self.login != LoginNeeds::default() {
            return Err("a provider that names a `driver` sees no login, so it has no [login]".into());
        }
        for variable in &self.login.variables {
            let stem = variable.strip_suffix('*').unwrap_or(variable);
            if stem.is_empty() || !stem.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                return Err(format!("{variable:?} is neither a variable's name nor a prefix with a trailing *"));
            }
        }
        let names = self.login.files.iter().map(|file| file.name.as_str());
        if let Some(name) = names.chain([EXPLICIT_FILE]).duplicates().next() {
            return Err(format!("the file name {name:?} is taken"));
        }
        for location in self.login.files.iter().flat_map(|file| &file.paths) {
            if let Location::Variable(name) = location
                && (name.contains('/') || !self.login.declares(name))
            {
                return Err(format!("the path \"${name}\" is not one of `login.variables`"));
            }
        }
        Ok(())
    }
}

impl LoginNeeds {
    pub fn declares(&self, variable: &str) -> bool {
        self.variables.iter().any(|declared| match declared.strip_suffix('*') {
            Some(prefix) => variable.starts_with(prefix),
            None => variable == declared,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "name = 'sky'\nversion = '1.0.0'\ndescription = 'A cloud'\n";

    #[test]
    fn is_found_in_a_nested_module() {
        let component = wat::parse_str(format!("(component (core module (@custom {SECTION:?} {HEAD:?})))")).unwrap();
        assert_eq!(Manifest::embedded_in(&component).unwrap().name, "sky");
    }

    #[test]
    fn needs_a_whole_component_with_one_manifest() {
        let refusal = |bytes: &[u8]| Manifest::embedded_in(bytes).unwrap_err().message;
        assert_eq!(refusal(b"name: demo"), "it is not a WebAssembly component");
        assert_eq!(refusal(&wat::parse_str("(module)").unwrap()), "it is not a WebAssembly component");
        let bare = wat::parse_str("(component (core module (memory 1)))").unwrap();
        assert_eq!(refusal(&bare), "it holds 0 manifests instead of one");
        assert!(refusal(&bare[..bare.len() - 1]).starts_with("the component is damaged"));
    }

    #[test]
    fn refuses_what_it_would_not_honour() {
        for (rest, cause) in [
            ("host = ['a.example']", "unknown field `host`"),
            ("hosts = ['https://a.example']", "is not a host"),
            ("[login]\nvariable = ['A']", "unknown field `variable`"),
            ("[login]\nvariables = ['*']", "neither a variable's name"),
            ("driver = 'openstack'\n[login]\nvariables = ['A']", "has no [login]"),
            ("[[login.files]]\nname = 'explicit'\npaths = []", "\"explicit\" is taken"),
            ("[[login.files]]\nname = 'a'\npaths = ['$HOME']", "not one of `login.variables`"),
        ] {
            let problem = Manifest::parse(format!("{HEAD}{rest}").as_bytes()).unwrap_err();
            assert!(problem.message.contains(cause), "{rest}: {problem}");
        }
    }
}
