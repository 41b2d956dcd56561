//! `rke2w plugin list`

use console::Alignment::Left;
use rke2w_core::problem::Findings;
use rke2w_host::Listed;
use serde_json::{Value, json};

use crate::view::page::{Body, Page, Section};
use crate::{Common, terminal};

/// Enough digits of a checksum to tell two files apart by eye.
const SHOWN_DIGITS: usize = 12;

pub fn run(common: &Common) -> Result<(), Findings> {
    let providers = common.source.plugins()?.list()?;
    if common.json {
        return Ok(terminal::print_json(&json!({ "providers": providers.iter().map(json).collect::<Value>() }))?);
    }
    let section = |title: &str, are_plugins: bool| {
        let rows = providers.iter().filter(|it| it.source.is_some() == are_plugins).map(row);
        Section::new(title, Body::table(["Name", "Version", "SHA-256", "Status", "Source"].map(|it| (it, Left)), rows))
    };
    let sections = vec![section("Built in", false), section("Plugins", true)];
    Ok(terminal::print(&Page { title: "Providers".into(), lead: Vec::new(), sections, summary: None }.text())?)
}

fn row(Listed { name, version, sha256, source, is_accepted, is_pinned }: &Listed) -> [String; 5] {
    let status = match (source, is_accepted, is_pinned) {
        (None, ..) => "",
        (_, false, _) => "pinned here, not accepted",
        (_, true, true) => "accepted, pinned here",
        (_, true, false) => "accepted",
    };
    let digits = sha256.to_string().chars().take(SHOWN_DIGITS).collect();
    [name.clone(), version.clone(), digits, status.into(), source.clone().unwrap_or_default()]
}

fn json(Listed { name, version, sha256, source, is_accepted, is_pinned }: &Listed) -> Value {
    json!({
        "name": name, "version": version, "sha256": sha256, "source": source,
        "built_in": source.is_none(), "accepted": is_accepted, "pinned": is_pinned,
    })
}
