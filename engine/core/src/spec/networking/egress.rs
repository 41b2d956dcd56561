//! `proxy` and `mirror`: how nodes download software where they have no direct access to the internet.

use itertools::Itertools;
use url::Url;

use crate::cloud::Chart;
use crate::problem::Problem;
use crate::secret::Secret;
use crate::spec::environment::Files;
use crate::spec::reading::reader::{Field, Read, Table};
use crate::spec::reading::values::{flag, not_a};
use crate::spec::rke2::registries::certificates;
use crate::spec::{SecretSource, Secrets};

/// All entries of `no_proxy` go into one environment variable, which Linux limits to 128 KiB.
const MAX_NO_PROXY_BYTES: usize = 32 << 10;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Egress {
    pub proxy: Option<Proxy>,
    pub mirror: Mirrors,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Proxy {
    /// Pass the secret's value through [`proxy_url`] before using it.
    pub url: SecretSource,
    /// The user's own entries.
    pub no_proxy: Vec<String>,
}

/// The URLs hold no login or quote, and do not end in a slash.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Mirrors {
    /// The URL of RKE2's releases, with a folder for each version as on GitHub.
    pub rke2: Option<String>,
    /// Whether RKE2's image archives come from the `rke2` mirror too.
    pub images: bool,
    /// A Helm repository, or an `oci://` folder.
    pub charts: Option<String>,
    /// The CA certificates to trust for the mirrors, in PEM.
    pub ca: Option<String>,
}

impl Mirrors {
    /// Where the cluster gets a chart from.
    pub fn repository_of<'a>(&'a self, chart: &'a Chart) -> &'a str {
        self.charts.as_ref().unwrap_or(&chart.repository)
    }
}

impl Egress {
    pub(crate) fn read(table: &mut Table, files: &Files) -> Self {
        Self {
            proxy: table.or_default("proxy", files.follow(proxy)),
            mirror: table.or_default("mirror", files.follow(mirrors)),
        }
    }

    /// Whether a new node must wait with its downloads until rke2w has pushed these settings to it over SSH.
    pub fn precedes_downloads(&self) -> bool {
        self.proxy.is_some() || self.mirror.rke2.is_some()
    }

    /// A name and a short line for each setting that is used.
    pub fn summary(&self) -> Vec<(&'static str, String)> {
        let Mirrors { rke2, images, charts, .. } = &self.mirror;
        let proxy = self.proxy.as_ref().map(|Proxy { no_proxy, .. }| {
            format!("for all but {}", ["the cluster"].into_iter().chain(no_proxy.iter().map(String::as_str)).join(", "))
        });
        let rke2 = rke2.as_ref().map(|url| format!("RKE2{} from {url}", if *images { " and its images" } else { "" }));
        let charts = charts.as_ref().map(|url| format!("charts from {url}"));
        let lines = [("proxy", proxy), ("mirror", rke2), ("mirror", charts)];
        lines.into_iter().filter_map(|(name, line)| Some((name, line?))).collect()
    }

    pub(crate) fn secrets(&self) -> impl Iterator<Item = &SecretSource> {
        self.proxy.iter().map(|proxy| &proxy.url)
    }

    /// Checks a proxy URL that comes from a variable or a file, and so was unknown when `cluster.yaml` was read.
    pub(crate) fn check(&self, secrets: &Secrets) -> Result<(), Problem> {
        let mut urls = self.secrets().filter_map(|source| secrets.get(source));
        urls.try_for_each(|url| proxy_url(url).map(drop).map_err(|problem| problem.during("proxy.url")))
    }
}

/// Normalises a proxy URL to a form that curl, apt, Go, systemd and the shell all read alike. The error does not quote
/// a bad URL, which may hold a password.
pub fn proxy_url(written: &Secret) -> Result<Secret, Problem> {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    let url = Url::parse(written.expose().trim()).ok().filter(|url| {
        matches!(url.scheme(), "http" | "https")
            // The URL parser silently drops these characters, even from a password.
            && !written.expose().trim().contains(['\t', '\n', '\r'])
            && (url.path(), url.query(), url.fragment()) == ("/", None, None)
            && url.authority().split('%').skip(1).all(is_escape)
    });
    let url = url.ok_or_else(|| {
        Problem::new("this is not a proxy's URL")
            .hint("write `http://HOST:PORT` or `http://USER:PASSWORD@HOST:PORT`, with `/?#%\\` in a password as %2F, %3F, %23, %25, %5C")
    })?;
    // Registers the password as a secret, so that it is also masked where a log shows it without the URL.
    let _ = url.password().map(Secret::new);
    // The port is always written out, as curl would default to 1080.
    let port = url.port_or_known_default().filter(|_| url.port().is_none()).map(|port| format!(":{port}"));
    Ok(Secret::new(format!("{}://{}{}", url.scheme(), url.authority().replace('\'', "%27"), port.unwrap_or_default())))
}

fn proxy(field: &Field, files: &Files) -> Read<Option<Proxy>> {
    let url = |field: &Field| match SecretSource::from_field(field, files)? {
        SecretSource::Literal(url) => proxy_url(&url).map(SecretSource::Literal),
        source => Ok(source),
    };
    let proxy = field.table(|table| {
        let (url, no_proxy) = (table.required("url", "http://HOST:3128", url), table.or_default("no_proxy", no_proxy));
        Some(Proxy { url: url?, no_proxy })
    });
    proxy.map_err(|problem| problem.hint("write it as `{ url: http://HOST:3128 }`"))
}

/// Reads a list, or comma-separated entries as in the variable `NO_PROXY`.
fn no_proxy(field: &Field) -> Read<Vec<String>> {
    let entry = |text: &str| {
        let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-._:".contains(c));
        (is_plain || text.parse::<ipnet::IpNet>().is_ok()).then(|| text.to_lowercase()).ok_or_else(|| {
            not_a("a host, a domain or a network", text)
                .hint("write `example.org`, which covers the names under it, or `10.0.0.0/8`")
        })
    };
    let entries =
        |item: &Field| item.text()?.split(',').map(str::trim).filter(|it| !it.is_empty()).map(entry).collect();
    let entries: Vec<String> = field.list::<Vec<_>>(entries).concat();
    match entries.iter().map(String::len).sum::<usize>() {
        ..=MAX_NO_PROXY_BYTES => Ok(entries),
        _ => Err(Problem::new(format!("the entries exceed {} KiB", MAX_NO_PROXY_BYTES >> 10))
            .hint("name whole domains and networks")),
    }
}

fn mirrors(field: &Field, files: &Files) -> Read<Mirrors> {
    let mirrors = field.table(|table| Mirrors {
        rke2: table.optional("rke2", |field| mirror_url(field, &["https"])),
        images: table.or_default("images", flag),
        charts: table.optional("charts", |field| mirror_url(field, &["https", "oci"])),
        ca: table.optional("ca_file", |field| certificates(field, files)),
    })?;
    let lacks = |key: &str| !field.report.is_written(&format!("{}.{key}", field.path));
    if lacks("rke2") && (mirrors.images || (lacks("charts") && mirrors.ca.is_some())) {
        return Err(Problem::new("there is no mirror for this to apply to").hint("add `rke2: https://HOST/PATH`"));
    }
    Ok(mirrors)
}

/// Plain HTTP is refused, as the checksums come from the mirror too. A bad URL may hold a password, so it is not
/// quoted.
fn mirror_url(field: &Field, schemes: &[&str]) -> Read<String> {
    let url = Url::parse(field.private_text()?.trim()).ok().filter(|url| {
        schemes.contains(&url.scheme())
            && url.has_host()
            && !url.authority().contains('@')
            && (url.query(), url.fragment()) == (None, None)
    });
    let url = url.ok_or_else(|| {
        let forms = schemes.iter().map(|scheme| format!("`{scheme}://HOST/PATH`")).join(" or ");
        Problem::new("this is not a mirror's URL").hint(format!("write {forms}, with no login and no query"))
    })?;
    field.text()?;
    Ok(url.as_str().trim_end_matches('/').replace('\'', "%27"))
}
