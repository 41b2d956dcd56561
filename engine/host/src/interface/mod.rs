//! Finds which version of `wit/` a component was built for, and whether this rke2w supports it.
//! `docs/reference/plugins.md` has the rules for extending the interface.

use rke2w_core::problem::Problem;
use semver::{Comparator, Op, Version};
use wasmparser::{Parser, Payload};

use crate::convert::text;

const PACKAGE: &str = "rke2w:provider/";

/// The version of the package in `wit/`.
pub const VERSION: Version = Version::new(0, 1, 1);

/// The interface version that `component` needs. It is an error if the component needs anything that this rke2w lacks.
pub fn needed_by(component: &[u8]) -> Result<Version, Problem> {
    let Names { imports, exports } = Names::of(component)?;
    let versions = || imports.iter().chain(&exports).filter_map(|name| version_in(name));
    if let Some(theirs) = versions().find(|theirs| !serves(&VERSION, theirs)) {
        let message =
            format!("it is built for version {theirs} of the provider interface, and this rke2w has version {VERSION}");
        return Err(Problem::new(message).hint(match theirs > VERSION {
            true => format!("update rke2w, or use a build of the provider for version {VERSION}"),
            false => format!("ask its authors for a build for version {VERSION}"),
        }));
    }
    if let Some(import) = imports.iter().find(|name| version_in(name).is_none()) {
        return Err(Problem::new(format!("it imports {}, which no provider is given", text::line(import.to_string())))
            .hint("a provider has no files, variables or sockets: build it with no WASI"));
    }
    versions().max().ok_or_else(|| {
        Problem::new("it exports nothing of the provider interface").hint("build it for a world of rke2w's wit/ folder")
    })
}

pub fn exports(component: &[u8], interface: &str) -> Result<bool, Problem> {
    let prefix = format!("{PACKAGE}{interface}@");
    Ok(Names::of(component)?.exports.iter().any(|name| name.starts_with(&prefix)))
}

/// Whether `ours` equals `theirs`, or is a later version that only adds to it.
fn serves(ours: &Version, theirs: &Version) -> bool {
    let Version { major, minor, patch, pre, .. } = theirs.clone();
    pre.is_empty() && Comparator { op: Op::Caret, major, minor: Some(minor), patch: Some(patch), pre }.matches(ours)
}

fn version_in(name: &str) -> Option<Version> {
    name.strip_prefix(PACKAGE)?.split_once('@')?.1.parse().ok()
}

/// The imports and exports of the outermost component. Nested components are linked inside it, so theirs do not count.
#[derive(Default)]
struct Names<'a> {
    imports: Vec<&'a str>,
    exports: Vec<&'a str>,
}

impl<'a> Names<'a> {
    fn of(component: &'a [u8]) -> Result<Self, Problem> {
        let (mut names, mut depth) = (Self::default(), 0);
        for payload in payloads(component)? {
            match payload? {
                Payload::Version { .. } => depth += 1,
                Payload::End(_) => depth -= 1,
                Payload::ComponentImportSection(section) if depth == 1 => {
                    for import in section {
                        names.imports.push(import.map_err(damaged)?.name.name);
                    }
                }
                Payload::ComponentExportSection(section) if depth == 1 => {
                    for export in section {
                        names.exports.push(export.map_err(damaged)?.name.name);
                    }
                }
                _ => {}
            }
        }
        Ok(names)
    }
}

/// The sections of a component, and of all that is nested in it.
pub fn payloads(component: &[u8]) -> Result<impl Iterator<Item = Result<Payload<'_>, Problem>>, Problem> {
    if !Parser::is_component(component) {
        return Err(Problem::new("it is not a WebAssembly component").hint(match Parser::is_core_wasm(component) {
            true => "this is a compiler's module; use the file that `rke2w plugin build` makes of it",
            false => "check that this is the .wasm file itself, and not a web page about it or a Git LFS pointer",
        }));
    }
    Ok(Parser::new(0).parse_all(component).map(|payload| payload.map_err(damaged)))
}

fn damaged(error: wasmparser::BinaryReaderError) -> Problem {
    Problem::new(format!("the component is damaged: {error}")).hint("build or download it again")
}

#[cfg(test)]
mod tests;
