//! Reads listings page by page, to the end.

use rke2w_sdk::http::escape;
use rke2w_sdk::{Error, ErrorKind, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Call, Reply};

const MAX_PAGES: usize = 1000;
/// Swift refuses a limit above its own and never lowers one, so a page shorter than this is the last.
const SWIFT_PAGE: usize = 1000;

/// An entry of a listing, of which only the name is needed.
#[derive(Deserialize)]
pub struct Named {
    pub name: String,
}

impl Call<'_> {
    /// Reads the `member` of every page. If one page fails, so does the listing.
    pub fn list<T: DeserializeOwned>(&self, path: &str, member: &str) -> Result<Vec<T>> {
        let mut items = Vec::new();
        for page in self.pages(path, member)? {
            items.extend(page.field::<Vec<T>>(member)?);
        }
        Ok(items)
    }

    /// Like `list`, for Nova's server groups. Their pages have no link, and only an empty page marks the end.
    pub fn list_by_offset<T: DeserializeOwned>(&self, path: &str, member: &str) -> Result<Vec<T>> {
        let mut items = Vec::new();
        for number in 0..MAX_PAGES {
            let page = match items.len() {
                0 => self.page(path, number),
                offset => self.page(&format!("{path}?offset={offset}"), number),
            };
            let more: Vec<T> = page?.field(member)?;
            if more.is_empty() {
                return Ok(items);
            }
            items.extend(more);
        }
        Err(self.endless())
    }

    /// The names in a Swift account. Each page starts after the last name of the one before.
    pub fn list_names(&self) -> Result<Vec<String>> {
        let mut names: Vec<String> = Vec::new();
        for number in 0..MAX_PAGES {
            let marker = names.last().map(|last| format!("&marker={}", escape(last))).unwrap_or_default();
            let more: Vec<Named> = self.page(&format!("?format=json&limit={SWIFT_PAGE}{marker}"), number)?.items()?;
            let is_last = more.len() < SWIFT_PAGE;
            names.extend(more.into_iter().map(|it| it.name));
            if is_last {
                return Ok(names);
            }
        }
        Err(self.endless())
    }

    fn pages(&self, path: &str, member: &str) -> Result<Vec<Reply<'_>>> {
        let collection = path.split('?').next().unwrap_or(path);
        let mut pages = Vec::new();
        let mut path = path.to_owned();
        while pages.len() < MAX_PAGES {
            let page = self.page(&path, pages.len())?;
            let is_empty = page.body[member].as_array().is_none_or(Vec::is_empty);
            // Only the link's query is used: its host is often an internal one, and Glance's path lacks the endpoint's
            // prefix. An Octavia with no page limit links to a page with `limit=None`, which it then refuses.
            let next = match next_link(&page.body).filter(|link| !is_empty && !link.contains("limit=None")) {
                Some(link) => {
                    let (_, query) = link.split_once('?').ok_or_else(|| self.endless())?;
                    Some(format!("{collection}?{query}"))
                }
                None => None,
            };
            pages.push(page);
            match next {
                Some(next) if next == path => break,
                Some(next) => path = next,
                None => return Ok(pages),
            }
        }
        Err(self.endless())
    }

    /// A missing page must never read as "the resources do not exist".
    fn page(&self, path: &str, number: usize) -> Result<Reply<'_>> {
        self.get(path).map_err(|error| {
            let names_marker = error.message.to_ascii_lowercase().contains("marker");
            let kind = match (number, error.kind) {
                (0, ErrorKind::NotFound) => ErrorKind::Invalid,
                // The last item of the previous page was deleted in the meantime.
                (1.., ErrorKind::NotFound) => ErrorKind::Transient,
                (1.., ErrorKind::Invalid) if names_marker => ErrorKind::Transient,
                (_, kind) => kind,
            };
            Error { kind, ..error }
        })
    }

    fn endless(&self) -> Error {
        let (attempt, title) = (&self.attempt, self.service.title());
        Error::invalid(format!("{attempt}: {title}'s pages do not lead to a last one"))
            .with_hint("report this to the cloud's support")
    }
}

/// Glance has `next`, Keystone `links.next`, and the others a list under `<something>_links`.
fn next_link(body: &Value) -> Option<&str> {
    let listed = || {
        (body.as_object()?.iter())
            .filter(|(name, _)| name.ends_with("_links"))
            .filter_map(|(_, links)| links.as_array())
            .flatten()
            .find(|link| link["rel"] == "next")?["href"]
            .as_str()
    };
    (body["next"].as_str()).or(body["links"]["next"].as_str()).or_else(listed)
}
