//! `plugin.toml`: what a provider is, and what it asks of the host. It is read before any of the
//! component is compiled.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use rke2w_core::problem::Problem;
use serde::Deserialize;
use wasmparser::Payload;

use crate::convert::addons::is_label;
use crate::convert::text;
use crate::gate::policy::HostPattern;
use crate::interface;
use crate::login::off_limits;

const SECTION: &str = "rke2w-manifest";
const LARGEST_KIB: usize = 16;
pub const LONGEST_NAME: usize = 32;
const LONGEST_DESCRIPTION: usize = 200;
/// The limit on hosts, variables and paths together. A longer list could hide an entry from the user who reviews it.
const MOST_REQUESTS: usize = 64;

/// The name under which a driver receives the file given with `--credentials`.
pub const EXPLICIT_FILE: &str = "explicit";

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub name: String,
    pub version: String,
    pub description: String,
    /// For a provider that is only a profile: the provider whose driver it uses.
    pub driver: Option<String>,
    #[serde(default)]
    pub hosts: Vec<HostPattern>,
    #[serde(default)]
    pub login: LoginNeeds,
}

/// The variables and files that the host reads, so that the driver can pick a login from them.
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
    /// The first path that exists is used.
    pub paths: Vec<Location>,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(from = "String")]
pub enum Location {
    /// `$NAME`: the whole path is in a variable.
    Variable(String),
    /// `$CONFIG/…`
    Config(PathBuf),
    /// `$BESIDE/…`: in the folder of the file given with `--credentials`.
    Beside(PathBuf),
    /// `~/…`
    Home(PathBuf),
    Plain(PathBuf),
}

impl From<String> for Location {
    fn from(text: String) -> Self {
        if let Some(rest) = text.strip_prefix("$CONFIG/") {
            Self::Config(rest.into())
        } else if let Some(rest) = text.strip_prefix("$BESIDE/") {
            Self::Beside(rest.into())
        } else if let Some(rest) = text.strip_prefix("~/") {
            Self::Home(rest.into())
        } else if let Some(name) = text.strip_prefix('$') {
            Self::Variable(name.into())
        } else {
            Self::Plain(text.into())
        }
    }
}

impl Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Variable(name) => write!(f, "${name}"),
            Self::Config(rest) => write!(f, "$CONFIG/{}", rest.display()),
            Self::Beside(rest) => write!(f, "$BESIDE/{}", rest.display()),
            Self::Home(rest) => write!(f, "~/{}", rest.display()),
            Self::Plain(path) => path.display().fmt(f),
        }
    }
}

impl Manifest {
    pub fn embedded_in(component: &[u8]) -> Result<Self, Problem> {
        let mut sections = Vec::new();
        // This descends into the core modules, which is where a compiler leaves the section.
        for payload in interface::payloads(component)? {
            if let Payload::CustomSection(section) = payload?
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

    pub fn parse(text: &[u8]) -> Result<Self, Problem> {
        let invalid = |cause: &str| {
            Problem::new(format!("its plugin.toml is invalid: {}", text::line(cause.into())))
                .hint("correct it and build the provider again")
        };
        if text.len() > LARGEST_KIB << 10 {
            return Err(invalid(&format!("it is larger than {LARGEST_KIB} KiB")));
        }
        let manifest: Self = toml::from_slice(text)
            .map_err(|error| invalid(error.message()).evidence(text::message(&error.to_string())))?;
        manifest.check().map_err(|cause| invalid(&cause))?;
        Ok(manifest)
    }

    /// A provider has exactly one driver: its own, or the one that it names.
    pub fn check_driver(&self, has_own: bool) -> Result<(), Problem> {
        match (&self.driver, has_own) {
            (None, false) => Err(Problem::new("it has no driver, and its plugin.toml names none")
                .hint("name one there, as in `driver = \"openstack\"`, or export a driver")),
            (Some(other), true) => {
                Err(Problem::new(format!("it has a driver, and its plugin.toml names `{other}` too"))
                    .hint("take `driver` out of plugin.toml, or export only a profile"))
            }
            _ => Ok(()),
        }
    }

    fn check(&self) -> Result<(), String> {
        if let Some(name) = self.driver.iter().chain([&self.name]).find(|name| !is_label(name, LONGEST_NAME)) {
            return Err(format!("the name {name:?} is not 1 to {LONGEST_NAME} characters from a-z, 0-9 and -"));
        }
        if self.version.is_empty() || self.version.len() > LONGEST_NAME || !text::is_word(&self.version) {
            return Err(format!("{:?} is not a version, such as 1.2.0", self.version));
        }
        if self.description.chars().count() > LONGEST_DESCRIPTION || !text::is_plain(&self.description) {
            return Err(format!("the description is not one plain line of up to {LONGEST_DESCRIPTION} characters"));
        }
        if let Some(host) = self.hosts.iter().find(|host| host.spans_owners()) {
            return Err(format!("{host} is too wide: anybody can have a name there"));
        }
        if self.hosts.len() + self.login.variables.len() + self.login.locations().count() > MOST_REQUESTS {
            return Err(format!("it lists more than {MOST_REQUESTS} hosts, variables and paths"));
        }
        if self.driver.is_some() && self.login != LoginNeeds::default() {
            return Err("a provider that names a `driver` sees no login, so it has no [login]".into());
        }
        self.login.check()
    }
}

impl LoginNeeds {
    fn check(&self) -> Result<(), String> {
        for variable in &self.variables {
            off_limits::variable(variable).map_or(Ok(()), |flaw| Err(format!("{variable:?} {flaw}")))?;
        }
        let names = self.files.iter().map(|file| file.name.as_str());
        if let Some(name) = names.chain([EXPLICIT_FILE]).duplicates().next() {
            return Err(format!("the file name {name:?} is taken"));
        }
        for location in self.locations() {
            let written = location.to_string();
            let flaw = match location {
                _ if !text::is_plain(&written) => Some("is not one plain line".into()),
                Location::Variable(name) if name.contains('/') || !self.declares(name) => {
                    Some("is not one of `login.variables`".into())
                }
                Location::Variable(_) => None,
                Location::Config(rest) | Location::Beside(rest) | Location::Home(rest) if rest.is_absolute() => {
                    Some("leaves its folder".into())
                }
                _ => off_limits::declared_path(Path::new(&written)),
            };
            flaw.map_or(Ok(()), |flaw| Err(format!("the path {written:?} {flaw}")))?;
        }
        Ok(())
    }

    pub fn locations(&self) -> impl Iterator<Item = &Location> {
        self.files.iter().flat_map(|file| &file.paths)
    }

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
    fn fuzz() {
        let samples =
            [include_str!("../../../plugins/exoscale/plugin.toml"), include_str!("../../../plugins/ovh/plugin.toml")];
        rke2w_fuzz::run(&samples, |toml| {
            assert!(Manifest::parse(toml.as_bytes()).err().is_none_or(|problem| problem.hint.is_some()));
        });
    }

    #[test]
    fn refuses_what_it_would_not_honour() {
        for (rest, cause) in [
            ("host = ['a.example']", "unknown field `host`"),
            ("hosts = ['https://a.example']", "is not a host"),
            ("[login]\nvariable = ['A']", "unknown field `variable`"),
            ("[login]\nvariables = ['*']", "neither a variable's name"),
            ("[login]\nvariables = ['A*']", "is too wide"),
            ("[login]\nvariables = ['SSH_AUTH_SOCK']", "belongs to rke2w, SSH or kubectl"),
            ("hosts = ['*.co.uk']", "*.co.uk is too wide"),
            ("driver = './other.wasm'", "is not 1 to 32 characters"),
            ("driver = 'openstack'\n[login]\nvariables = ['A']", "has no [login]"),
            ("[[login.files]]\nname = 'a'\npaths = ['$BESIDE//etc/a']", "leaves its folder"),
            ("[[login.files]]\nname = 'a'\npaths = ['$BESIDE/../a']", "has `..` in it"),
            ("[[login.files]]\nname = 'explicit'\npaths = []", "\"explicit\" is taken"),
            ("[[login.files]]\nname = 'a'\npaths = ['$HOME']", "not one of `login.variables`"),
        ] {
            let problem = Manifest::parse(format!("{HEAD}{rest}").as_bytes()).unwrap_err();
            assert!(problem.message.contains(cause), "{rest}: {problem}");
        }
    }
}
