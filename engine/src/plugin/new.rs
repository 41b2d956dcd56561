//! `rke2w plugin new`

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use rke2w_core::problem::{Findings, Problem};
use rke2w_core::spec::is_dns_label;
use rke2w_host::{LONGEST_NAME, Manifest, Package};
use serde_json::json;

use crate::offline::init;
use crate::{Common, files, terminal};

/// Prefixes that are stripped from the folder's name to get the provider's default name.
const PREFIXES: [&str; 3] = ["rke2w-provider-", "rke2w-plugin-", "rke2w-"];

#[derive(clap::Args)]
pub struct Args {
    /// A folder that is new or empty
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Write only a profile that uses this built-in driver [default: write a driver too]
    #[arg(long, value_name = "NAME", value_parser = ["openstack"])]
    driver: Option<String>,
    /// The provider's name [default: the folder's name]
    #[arg(long)]
    name: Option<String>,
}

pub fn run(args: &Args, common: &Common) -> Result<(), Findings> {
    let (folder, name) = (&args.folder, name(args)?);
    if fs::read_dir(folder).is_ok_and(|mut entries| entries.any(|it| it.is_ok_and(|it| it.file_name() != ".git"))) {
        return Err(Problem::new(format!("{} is not empty", folder.display())).hint("name a new folder").into());
    }
    let template = if args.driver.is_some() { "profile" } else { "driver" };
    let project = unpack(template, &name).map_err(|error| Problem::new(error).during("cannot read the templates"))?;
    // The name prefixes the environment variables that the provider asks for, and some prefixes are reserved.
    for (_, text) in project.iter().filter(|(path, _)| path == Path::new("plugin.toml")) {
        Manifest::parse(text.as_bytes()).map_err(|problem| {
            problem.during(format!("a provider cannot be named {name}")).hint("choose another name with --name")
        })?;
    }
    let mut written = Vec::new();
    for (path, text) in project {
        let path = folder.join(path);
        write_new(&path, &text).map_err(|error| files::cannot_write(&path, &error))?;
        written.push(path.display().to_string());
    }
    // The author will keep cloud logins in this folder and later publish it, so git must ignore them.
    let gitignore = folder.join(".gitignore");
    rke2w_system::gitignore::add(&gitignore, &init::IGNORED)?;
    Ok(match common.json {
        true => terminal::print_json(&json!({ "name": name, "files": written })),
        false => terminal::print(&format!(
            "Wrote the provider {name} in {}\nIts README.md says what to change. Then, in that folder:\n\n  rke2w plugin build\n  rke2w plugin test {name}.wasm\n",
            folder.display()
        )),
    }?)
}

fn name(args: &Args) -> Result<String, Problem> {
    let of_folder = files::absolute(&args.folder)?.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let of_folder = PREFIXES.iter().find_map(|prefix| of_folder.strip_prefix(prefix)).unwrap_or(&of_folder);
    let name = args.name.as_deref().unwrap_or(of_folder).to_owned();
    // The name also prefixes environment variables, which cannot start with a digit.
    if name.len() > LONGEST_NAME || !is_dns_label(&name) || name.starts_with(|c: char| c.is_ascii_digit()) {
        let hint = format!("pass --name with up to {LONGEST_NAME} characters from a-z, 0-9 and -, the first a letter");
        return Err(Problem::new(format!("{name:?} cannot be a provider's name")).hint(hint));
    }
    if Package::built_in(&name).is_some() {
        return Err(Problem::new(format!("{name} is a built-in provider")).hint("choose another name with --name"));
    }
    Ok(name)
}

/// The project's files, with `name` in place of the template's name. The kit has a folder for each template, and `sdk`.
/// The SDK is copied into the project, so that the project needs no registry for it.
fn unpack(template: &str, name: &str) -> io::Result<Vec<(PathBuf, String)>> {
    let capitalised =
        |word: &str| word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).join("");
    let (title, prefix) = (name.split('-').map(capitalised).join(" "), name.to_uppercase().replace('-', "_"));
    let mut project = Vec::new();
    for entry in tar::Archive::new(rke2w_host::KIT).entries()? {
        let entry = entry?;
        let (path, text) = (entry.path()?.into_owned(), io::read_to_string(entry)?);
        if let Ok(path) = path.strip_prefix(template) {
            let text = text.replace("my-cloud", name).replace("MY_CLOUD", &prefix).replace("My Cloud", &title);
            project.push((path.to_owned(), text));
        } else if path.starts_with("sdk") {
            project.push((path, text));
        }
    }
    Ok(project)
}

fn write_new(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::create_new(path)?.write_all(text.as_bytes())
}
