//! Fetches a plugin over HTTPS.

use reqwest::redirect::Policy;
use rke2w_core::problem::Problem;
use rke2w_system::http;
use url::Url;

use crate::package::{LARGEST_MIB, Package};

const MOST_REDIRECTS: usize = 5;

pub async fn download(url: &str) -> Result<Package, Problem> {
    let by_hand = "download the file yourself, and give its path";
    let url = Url::parse(url).map_err(|error| {
        Problem::new(format!("the plugin's URL is invalid: {error}")).hint("write it as https://HOST/PATH")
    })?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(
            Problem::new("the plugin's URL holds a login, which would be written into the lock file").hint(by_hand)
        );
    }
    if url.scheme() != "https" {
        return Err(Problem::new(format!("{url} is not an HTTPS URL")).hint(by_hand));
    }
    let fetched = match fetch(&url).await {
        Ok(Some(bytes)) => Package::new(bytes.into(), Some(url.to_string())),
        Ok(None) => Err(Problem::new(format!("it is larger than {LARGEST_MIB} MiB")).hint("check the URL")),
        Err(error) => {
            Err(Problem::new(http::root_cause(&error.without_url())).hint(format!("check the URL, or {by_hand}")))
        }
    };
    fetched.map_err(|problem| problem.during(format_args!("cannot load the provider {url}")))
}

/// Returns `None` if the file is too large.
async fn fetch(url: &Url) -> reqwest::Result<Option<Vec<u8>>> {
    let client = http::client().https_only(true).redirect(Policy::limited(MOST_REDIRECTS)).build()?;
    let mut response = client.get(url.clone()).send().await?.error_for_status()?;
    http::body_within(&mut response, LARGEST_MIB).await
}
