//! Providers: WebAssembly components that each know one cloud, and the sandbox that they run in.
//! `docs/providers.md` says what that sandbox promises.

mod addons;
mod bindings;
mod connection;
mod convert;
mod gate;
mod login;
mod manifest;
mod pace;
mod policy;
mod sandbox;
mod session;
mod sources;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use itertools::Itertools;

use self::bindings::wit;
pub use self::connection::Connection;
use self::convert::{Lift, Lower};
use self::manifest::Manifest;
use self::sandbox::{Compiled, Fault, Part};
use self::sources::Surroundings;
use crate::cloud::{AddonContext, Addons, Description, Finding, Knowledge, Offer, Request};
use crate::problem::{Problem, nearest};

const BUILT_IN: [(&str, &[u8]); 3] = [
    ("infomaniak", include_bytes!("../../builtin/infomaniak.wasm")),
    ("openstack", include_bytes!("../../builtin/openstack.wasm")),
    ("ovh", include_bytes!("../../builtin/ovh.wasm")),
];

const LARGEST_COMPONENT_MIB: u64 = 32;

/// A cloud's profile, and the driver that goes with it.
pub struct Provider {
    manifest: Manifest,
    /// The same as `manifest`, unless that names another provider's driver.
    driver_manifest: Manifest,
    /// Where it came from, unless it is built in.
    file: Option<PathBuf>,
    profile: Part<wit::Profile>,
    driver: Part<wit::Driver>,
}

/// What the user said about logging in.
#[derive(Debug, Clone, Default)]
pub struct LoginOptions {
    /// The entry to pick from a file that holds several.
    pub cloud: Option<String>,
    pub credentials_file: Option<PathBuf>,
    pub region: Option<String>,
    pub allow_hosts: Vec<String>,
    /// Whether a missing secret may be asked for on the terminal.
    pub prompt: bool,
}

impl Provider {
    /// Loads a built-in provider by its name, or a component by its path.
    pub fn load(name_or_path: &str) -> Result<Self, Problem> {
        if !name_or_path.ends_with(".wasm") && !name_or_path.contains(std::path::is_separator) {
            return Self::compile(built_in(name_or_path)?, None);
        }
        let path = PathBuf::from(name_or_path);
        read_limited(&path, LARGEST_COMPONENT_MIB)
            .map_err(|error| Problem::new(error).hint("give the path of a provider's .wasm file, or a provider's name"))
            .and_then(|component| Self::compile(&component, Some(path.clone())))
            .map_err(|problem| problem.during(format_args!("cannot load the provider {}", path.display())))
    }

    fn compile(component: &[u8], file: Option<PathBuf>) -> Result<Self, Problem> {
        let manifest = Manifest::embedded_in(component)?;
        let (driver_manifest, own, driver) = match &manifest.driver {
            None => {
                let own = Compiled::new(component, &manifest)?;
                (manifest.clone(), own.clone(), own)
            }
            Some(name) => {
                let driver = built_in(name).map_err(|problem| problem.during("`driver` in its plugin.toml"))?;
                let driver_manifest = Manifest::embedded_in(driver)?;
                if let Some(real) = &driver_manifest.driver {
                    return Err(Problem::new(format!(
                        "its plugin.toml names `{name}`, which has no driver of its own"
                    ))
                    .hint(format!("write `driver = \"{real}\"`")));
                }
                let (own, driver) =
                    side_by_side(|| Compiled::new(component, &manifest), || Compiled::new(driver, &driver_manifest));
                (driver_manifest, own?, driver?)
            }
        };
        Ok(Self { profile: own.profile()?, driver: driver.driver()?, manifest, driver_manifest, file })
    }

    pub fn name(&self) -> &str {
        &self.manifest.name
    }

    /// Finds the user's login, and logs in with it.
    pub async fn connect(&self, options: LoginOptions) -> Result<Connection, Problem> {
        if let Some(file) = &self.file {
            return Err(Problem::new(format!(
                "the provider {} is not built in, so it is given no credential",
                file.display()
            ))
            .hint(format!(
                "a provider from a file works with `validate`, `plan --offline` and `render`; to log in, use one of {}",
                built_in_names().join(", ")
            )));
        }
        let sources =
            Surroundings::of_process().gather(&self.driver_manifest.login, options.credentials_file.as_deref())?;
        Connection::open(self.driver.clone(), login::prepare(self, sources, gate::client(), &options).await?).await
    }
}

impl Knowledge for Provider {
    fn describe(&self, region: Option<&str>) -> Result<Description, Problem> {
        self.profile.ask("describe", |profile, store| async move {
            Ok(Lift::lift(profile.call_describe(store, region).await?)?)
        })
    }

    fn find_offer(&self, region: Option<&str>, flavor: &str) -> Result<Option<Offer>, Problem> {
        self.profile.ask("find-offer", |profile, store| async move {
            Ok(Lift::lift(profile.call_find_offer(store, region, flavor).await?)?)
        })
    }

    fn check(&self, request: &Request) -> Result<Vec<Finding>, Problem> {
        self.profile.ask("check", |profile, store| async move {
            Ok(Lift::lift(profile.call_check(store, &Lower::lower(request)).await?)?)
        })
    }

    fn supply_addons(&self, context: &AddonContext) -> Result<Addons, Problem> {
        let supplied = self.driver.ask("supply-addons", |driver, store| async move {
            let answer = driver.call_supply_addons(store, &Lower::lower(context)).await?;
            Ok::<_, Fault>(match answer {
                Ok(supplied) => Ok(addons::vet(Lift::lift(supplied)?, context.credential.as_ref())?),
                Err(error) => Err(convert::error(error)),
            })
        })?;
        Ok(supplied?)
    }
}

fn built_in_names() -> impl Iterator<Item = &'static str> {
    BUILT_IN.iter().map(|(name, _)| *name)
}

fn built_in(name: &str) -> Result<&'static [u8], Problem> {
    BUILT_IN.iter().find(|(known, _)| *known == name).map(|(_, component)| *component).ok_or_else(|| {
        let guess = nearest(name, built_in_names()).map(|near| format!("did you mean `{near}`? ")).unwrap_or_default();
        Problem::new(format!("there is no provider named `{name}`"))
            .hint(format!("{guess}rke2w has {}", built_in_names().join(", ")))
    })
}

fn side_by_side<T: Send>(first: impl FnOnce() -> T + Send, second: impl FnOnce() -> T) -> (T, T) {
    std::thread::scope(|scope| {
        let first = scope.spawn(first);
        let second = second();
        (first.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), second)
    })
}

/// Counts while it reads, because a pipe has no size to ask for.
fn read_limited(path: &Path, most_mib: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut file = File::open(path)?.take((most_mib << 20) + 1);
    file.read_to_end(&mut bytes)?;
    if file.limit() == 0 {
        return Err(io::Error::other(format!("it is larger than {most_mib} MiB")));
    }
    Ok(bytes)
}
