//! Picks an entry of `clouds.yaml`, and merges what other files and its region add to it.

use rke2w_sdk::driver::{LoginFile, LoginSources};
use rke2w_sdk::{Error, Result};

use super::settings::{IDENTITY, Setting, Settings};
use super::yaml::{self, Node};
use super::{Chosen, find_file, malformed};
use crate::api::host_of;

struct Entry<'a> {
    name: String,
    node: Node<'a>,
}

pub struct Clouds<'a> {
    path: &'a str,
    entries: Vec<Entry<'a>>,
    /// The entries that only `secure.yaml` has. They must be asked for by name.
    secure_entries: Vec<Entry<'a>>,
    sources: &'a LoginSources,
}

impl<'a> Clouds<'a> {
    /// Reads a file's entries, with the values in `secure.yaml` overriding them.
    pub fn read(file: &'a LoginFile, sources: &'a LoginSources) -> Result<Self> {
        let document = parse(Some(file))?;
        let mut secure = parse(find_file(sources, "secure"))?.get("clouds").clone();
        let mut entries = entries_of(document.get("clouds"));
        for Entry { name, node } in &mut entries {
            node.overlay(secure.get(name));
            secure.remove(name);
        }
        if entries.is_empty() {
            return Err(Error::invalid(format!("{} has no entry under `clouds:`", file.path))
                .with_hint("download clouds.yaml again from the cloud's dashboard"));
        }
        Ok(Self { path: &file.path, entries, secure_entries: entries_of(&secure), sources })
    }

    pub fn has(&self, name: &str) -> bool {
        self.entries.iter().any(|entry| entry.name == name)
    }

    pub fn choose(&self, name: Option<&str>, environment: &Settings) -> Result<Chosen> {
        let entry = self.pick(name, environment)?;
        let origin = format!("cloud \"{}\" in {}", entry.name, self.path);
        let mut node = self.vendor_profile(entry, &origin)?;
        if !regions(&entry.node).is_empty() {
            node.remove("regions");
            node.remove("region_name");
        }
        node.overlay(&entry.node);

        let region = self.pick_region(&node, &origin)?;
        if let Some((_, values)) = &region {
            node.overlay(values);
        }
        let mut settings = Settings::from_entry(&node)?;
        if let Some((value, _)) = region {
            settings.set("region_name", Setting { value, place: origin.clone() });
        }
        Ok(Chosen { origin, settings, is_named: name.is_some() })
    }

    fn pick(&self, name: Option<&str>, environment: &Settings) -> Result<&Entry<'a>> {
        let found = match (name, &*self.entries, &self.sources.region) {
            (Some(name), ..) => self.entries.iter().chain(&self.secure_entries).find(|entry| entry.name == name),
            (None, [only], _) => Some(only),
            (None, _, Some(region)) => self.only_in(region),
            // A region that the cluster's file does not name must not decide on the project.
            (None, _, None) => (environment.get("region_name").or(self.sources.default_region.as_deref()))
                .and_then(|region| self.only_in(region))
                .filter(|_| self.is_one_login()),
        };
        found.ok_or_else(|| {
            let names: Vec<&str> = self.entries.iter().map(|entry| &*entry.name).collect();
            let (path, names) = (self.path, names.join(", "));
            Error::invalid(match name {
                Some(name) => format!("{path} has no cloud \"{name}\", only: {names}"),
                None => format!("{path} has several clouds: {names}"),
            })
            .with_hint("choose one with --cloud NAME or OS_CLOUD")
        })
    }

    fn only_in(&self, region: &str) -> Option<&Entry<'a>> {
        let mut there = self.entries.iter().filter(|entry| regions(&entry.node).iter().any(|(it, _)| *it == region));
        there.next().filter(|_| there.next().is_none())
    }

    /// Whether all entries name one user and one project of one cloud. Each region may have a Keystone of its own in
    /// the cloud's domain, and the user may have filled in the password of only one entry.
    fn is_one_login(&self) -> bool {
        let mut logins = self.entries.iter().map(|entry| {
            // A region's values could hold anything.
            let has_values = regions(&entry.node).iter().any(|(_, values)| !values.is_null());
            let settings = Settings::from_entry(&entry.node).ok().filter(|_| !has_values)?;
            let mut login: Vec<_> = IDENTITY.iter().chain(&["profile", "cloud"]).map(|key| settings.get(key)).collect();
            login.push(settings.get("auth_url").map(|url| domain_of(host_of(url))));
            Some(login.into_iter().map(|part| part.map(str::to_owned)).collect::<Vec<_>>())
        });
        logins.next().flatten().is_some_and(|first| logins.all(|other| other.as_ref() == Some(&first)))
    }

    /// What the entry's `profile:` stands for in `clouds-public.yaml`.
    fn vendor_profile(&self, entry: &Entry, origin: &str) -> Result<Node<'a>> {
        let own = Settings::from_entry(&entry.node)?;
        let Some(name) = own.get("profile").or(own.get("cloud")) else {
            return Ok(Node::Null);
        };
        let public = parse(find_file(self.sources, "public"))?;
        let profile = public.get("public-clouds").get(name);
        // The provider's default URL may be another company's, which must not get this password.
        if profile.is_null() && own.get("auth_url").is_none() {
            return Err(Error::invalid(format!(
                "{origin} has no auth_url, and no clouds-public.yaml defines its profile \"{name}\""
            ))
            .with_hint("add auth_url under the entry's `auth:`"));
        }
        Ok(profile.clone())
    }

    /// The region's name, and its `values`.
    fn pick_region(&self, entry: &Node<'a>, origin: &str) -> Result<Option<(String, Node<'a>)>> {
        let listed = regions(entry);
        let names = listed.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        let has_list = !entry.get("regions").is_null();
        let region = match (&self.sources.region, entry.get("region_name").as_text(), listed.first()) {
            (Some(wanted), ..) => {
                let found = listed.iter().find(|(name, _)| name == wanted);
                // A single `region_name` is only a default, but a list restricts the regions that can be used.
                if found.is_none() && (has_list || listed.len() > 1) {
                    return Err(Error::invalid(format!(
                        "{origin} does not list the region \"{wanted}\", only: {names}"
                    ))
                    .with_hint("change `region` in the cluster's file, or add it to the entry's `regions:`"));
                }
                found
            }
            // openstacksdk takes the first of the list, and other tools take `region_name`.
            (None, Some(named), Some((first, _))) if has_list && named != *first && !named.is_empty() => {
                return Err(Error::invalid(format!(
                    "{origin} has the region_name \"{named}\", but its `regions:` start with \"{first}\""
                ))
                .with_hint("set `region` in the cluster's file"));
            }
            (None, _, first) => first,
        };
        Ok(region.map(|&(name, values)| (name.to_owned(), values.clone())))
    }
}

fn parse(file: Option<&LoginFile>) -> Result<Node<'_>> {
    let Some(file) = file else { return Ok(Node::Null) };
    yaml::parse(&file.path, &file.contents).map_err(|mistake| malformed(file, &mistake))
}

fn entries_of<'a>(clouds: &Node<'a>) -> Vec<Entry<'a>> {
    let entries = clouds.as_map().into_iter().flatten();
    entries.map(|(name, field)| Entry { name: name.clone(), node: field.node.clone() }).collect()
}

/// The last two labels of a name, or all of an address.
fn domain_of(host: &str) -> &str {
    let is_name = host.ends_with(|last: char| last.is_ascii_alphabetic());
    host.rmatch_indices('.').nth(1).filter(|_| is_name).map_or(host, |(dot, _)| &host[dot + 1..])
}

/// The regions that an entry names, each with its `values`.
fn regions<'a, 'b>(entry: &'a Node<'b>) -> Vec<(&'a str, &'a Node<'b>)> {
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
