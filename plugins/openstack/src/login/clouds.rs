//! Picks an entry of `clouds.yaml`, and merges what other files and its region add to it.

use rke2w_sdk::driver::{LoginFile, LoginSources};
use rke2w_sdk::{Error, Result};

use super::settings::Settings;
use super::yaml::{self, Node};
use super::{Chosen, find_file, malformed};

struct Entry {
    name: String,
    node: Node,
}

pub struct Clouds<'a> {
    path: &'a str,
    entries: Vec<Entry>,
    sources: &'a LoginSources,
}

impl<'a> Clouds<'a> {
    /// Reads a file's entries, with the values in `secure.yaml` overriding them.
    pub fn read(file: &'a LoginFile, sources: &'a LoginSources) -> Result<Self> {
        let document = parse(Some(file))?;
        let secure = parse(find_file(sources, "secure"))?;
        let entries: Vec<Entry> = (document.get("clouds").as_map().into_iter().flatten())
            .map(|(name, node)| {
                let (name, mut node) = (name.clone(), node.clone());
                node.overlay(secure.get("clouds").get(&name));
                Entry { name, node }
            })
            .collect();
        if entries.is_empty() {
            return Err(Error::invalid(format!("{} has no entry under `clouds:`", file.path))
                .with_hint("download clouds.yaml again from the cloud's dashboard"));
        }
        Ok(Self { path: &file.path, entries, sources })
    }

    pub fn has(&self, name: &str) -> bool {
        self.entries.iter().any(|entry| entry.name == name)
    }

    pub fn choose(&self, name: Option<&str>) -> Result<Chosen> {
        let entry = self.pick(name)?;
        let origin = format!("cloud \"{}\" in {}", entry.name, self.path);
        let mut node = self.vendor_profile(entry, &origin)?;
        node.overlay(&entry.node);

        let region = self.pick_region(&node, &origin)?;
        if let Some((_, values)) = &region {
            node.overlay(values);
        }
        let mut settings = Settings::from_entry(&node);
        if let Some((name, _)) = &region {
            settings.set("region_name", name);
        }
        Ok(Chosen { origin, settings })
    }

    fn pick(&self, name: Option<&str>) -> Result<&Entry> {
        let region = self.sources.region.as_deref();
        let fits = |entry: &&Entry| match name {
            Some(name) => entry.name == name,
            None if self.entries.len() == 1 => true,
            None => (regions(&entry.node).iter()).any(|(name, _)| Some(*name) == region),
        };
        if let [entry] = *self.entries.iter().filter(fits).collect::<Vec<_>>() {
            return Ok(entry);
        }
        let names: Vec<&str> = self.entries.iter().map(|entry| &*entry.name).collect();
        let (path, names) = (self.path, names.join(", "));
        Err(Error::invalid(match name {
            Some(name) => format!("{path} has no cloud \"{name}\", only: {names}"),
            None => format!("{path} has several clouds: {names}"),
        })
        .with_hint("choose one with --cloud NAME or OS_CLOUD"))
    }

    /// What the entry's `profile:` stands for in `clouds-public.yaml`.
    fn vendor_profile(&self, entry: &Entry, origin: &str) -> Result<Node> {
        let own = Settings::from_entry(&entry.node);
        let Some(name) = own.get("profile").or(own.get("cloud")) else {
            return Ok(Node::Null);
        };
        let public = parse(find_file(self.sources, "public"))?;
        let profile = public.get("public-clouds").get(name);
        // The provider's default URL may be another company's, which must not get this password.
        if *profile == Node::Null && own.get("auth_url").is_none() {
            return Err(Error::invalid(format!(
                "{origin} has no auth_url, and no clouds-public.yaml defines its profile \"{name}\""
            ))
            .with_hint("add auth_url under the entry's `auth:`"));
        }
        Ok(profile.clone())
    }

    /// The region's name, and its `values`.
    fn pick_region(&self, entry: &Node, origin: &str) -> Result<Option<(String, Node)>> {
        let listed = regions(entry);
        let wanted = (self.sources.region.as_deref()).or(entry.get("region_name").as_text());
        let found = listed.iter().find(|(name, _)| Some(*name) == wanted);
        // A single `region_name` is only a default, but a list restricts the regions that can be used.
        let is_limited = listed.len() > 1 || *entry.get("regions") != Node::Null;
        if let (None, true, Some(wanted)) = (found, is_limited, &self.sources.region) {
            let names: Vec<&str> = listed.iter().map(|(name, _)| *name).collect();
            return Err(Error::invalid(format!(
                "{origin} does not list the region \"{wanted}\", only: {}",
                names.join(", ")
            ))
            .with_hint("change `region` in the cluster's file, or add it to the entry's `regions:`"));
        }
        let region = found.or(listed.first());
        Ok(region.map(|&(name, values)| (name.to_owned(), values.clone())))
    }
}

fn parse(file: Option<&LoginFile>) -> Result<Node> {
    file.map_or(Ok(Node::Null), |file| yaml::parse(&file.contents).map_err(|mistake| malformed(file, &mistake)))
}

/// The regions that an entry names, each with its `values`.
fn regions(entry: &Node) -> Vec<(&str, &Node)> {
    let listed = match entry.get("regions") {
        Node::Null => entry.get("region_name"),
        regions => regions,
    };
    match listed {
        Node::Text(names) => {
            (names.split(',').map(str::trim)).filter(|name| !name.is_empty()).map(|name| (name, &Node::Null)).collect()
        }
        Node::List(items) => (items.iter())
            .filter_map(|item| {
                let name = item.as_text().or(item.get("name").as_text())?;
                Some((name, item.get("values")))
            })
            .collect(),
        Node::Null | Node::Map(_) => Vec::new(),
    }
}
