//! The archive that `rke2w plugin new` unpacks: a folder for each template, and one for the SDK.
//!
//! The templates are members of the workspace, so that they are linted and tested with it. Here
//! their manifests are made to stand alone.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;

use crate::sources;

const TEMPLATES: [&str; 2] = ["driver", "profile"];
const SHIPPED: [&str; 6] = [".rs", ".toml", ".wit", ".yaml", ".md", ".gitignore"];

const STANDALONE: &str = r#"
# Small, as a user's first run waits while the component is compiled.
[profile.release]
opt-level = "z"
lto = true
panic = "abort"
strip = true

# No part of a workspace in a folder above.
[workspace]
exclude = ["sdk"]
"#;

pub fn archive(workspace: &Path) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    let mut add = |path: &str, text: &str| {
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o644);
        header.set_size(text.len() as u64);
        archive.append_data(&mut header, path, text.as_bytes())
    };
    for template in TEMPLATES {
        for (path, mut text) in files(&workspace.join("templates").join(template))? {
            if path == "Cargo.toml" {
                text = replace(&text, &format!("rke2w-template-{template}"), "rke2w-provider-my-cloud")?;
                text = replace(&text, "../../plugins/sdk", "sdk")? + STANDALONE;
            }
            add(&format!("{template}/{path}"), &text)?;
        }
    }
    for (path, mut text) in files(&workspace.join("plugins/sdk"))? {
        if path == "Cargo.toml" {
            text = replace(&text, "[lints]\nworkspace = true\n", "[workspace]\n")?;
        }
        add(&format!("sdk/{path}"), &text)?;
    }
    add("sdk/LICENSE", str::from_utf8(&sources::read(&workspace.join("LICENSE"))?)?)?;
    Ok(archive.into_inner()?)
}

/// The text of each source, by its path below `folder`.
fn files(folder: &Path) -> Result<Vec<(String, String)>> {
    let mut files = Vec::new();
    for entry in WalkDir::new(folder).follow_links(true).sort_by_file_name() {
        let path = entry?.into_path();
        let name = path.strip_prefix(folder)?.to_str().context("a file's name is not UTF-8")?;
        if SHIPPED.iter().any(|end| name.ends_with(end)) {
            files.push((name.to_owned(), String::from_utf8(sources::read(&path)?)?));
        }
    }
    Ok(files)
}

fn replace(manifest: &str, from: &str, to: &str) -> Result<String> {
    ensure!(manifest.contains(from), "a Cargo.toml of the kit lacks {from:?}");
    Ok(manifest.replace(from, to))
}
