//! Which OpenStack a root is for.

use serde_json::{Value as Json, json};
use url::Url;

use crate::input::Input;

pub const LOGIN: &str = "rke2w logs in with clouds.yaml, an RC file or the OS_ variables";

/// `provider` and `region`, from the provider's block and the auth URL that the module is given, if any.
pub fn site(login: Input, module_url: Option<Input>) -> Json {
    let (mut urls, mut region) = (Vec::from_iter(module_url), Json::Null);
    login.table(|login| {
        urls.push(login.take("auth_url"));
        region = login.take("region").json();
        login.skip_rest(LOGIN);
        Json::Null
    });
    let host = urls.iter().find_map(|url| Some(Url::parse(&url.value.text().ok()?).ok()?.host_str()?.to_owned()));
    let is_under = |domain: &str| host.as_ref().is_some_and(|host| host.ends_with(domain));
    let provider = match () {
        () if is_under(".infomaniak.cloud") => "infomaniak",
        () if is_under(".cloud.ovh.net") || is_under(".cloud.ovh.us") => "ovh",
        () => "openstack",
    };
    if region.is_null() && is_under(".pub2.infomaniak.cloud") {
        region = "dc4-a".into();
    }
    urls.into_iter().for_each(|url| url.skip(LOGIN));
    json!({ "provider": provider, "region": region })
}
