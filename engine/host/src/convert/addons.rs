//! Checks a driver's add-ons, whose names become paths on nodes and objects in Kubernetes.

use itertools::Itertools;
use rke2w_core::cloud::{AddonFile, AddonManifest, AddonSecret, Addons, Credential, Role};
use rke2w_core::spec::is_dns_label;

use super::{Lift, Malformed, text};
use crate::bindings::wit;

/// Helm's limit on the length of a release's name.
const LONGEST_RELEASE: usize = 53;
/// The shortest secret that is searched for in add-ons. A shorter one could occur in a text by chance.
const SHORTEST_SOUGHT: usize = 16;

/// A file's contents are read by a program, so they are not sanitized.
impl Lift<wit::NodeFile> for AddonFile {
    fn lift(wit::NodeFile { role, name, contents }: wit::NodeFile) -> Result<Self, Malformed> {
        Ok(Self { role: Lift::lift(role)?, name, contents })
    }
}

/// A Secret's entries are read by a program, so they are not sanitized.
impl Lift<wit::Secret> for AddonSecret {
    fn lift(wit::Secret { name, entries }: wit::Secret) -> Result<Self, Malformed> {
        Ok(Self { name, entries })
    }
}

/// A manifest's contents are read by a program, so they are not sanitized.
impl Lift<wit::Manifest> for AddonManifest {
    fn lift(wit::Manifest { name, contents }: wit::Manifest) -> Result<Self, Malformed> {
        Ok(Self { name, contents })
    }
}

pub fn vet(addons: Addons, credential: Option<&Credential>) -> Result<Addons, Malformed> {
    check("release", addons.charts.iter().map(|chart| &chart.release), |name| is_label(name, LONGEST_RELEASE))?;
    // These become the arguments of a shell script in Helm's job.
    let arguments = || addons.charts.iter().flat_map(|chart| [&chart.repository, &chart.name, &chart.version]);
    if let Some(odd) = arguments().find(|argument| !text::is_word(argument)) {
        return Err(text::invalid("repository, name or version of a chart", odd));
    }
    check("manifest", addons.manifests.iter().map(|it| &it.name), |name| is_label(name, LONGEST_RELEASE))?;
    check("Secret", addons.secrets.iter().map(|secret| &secret.name), is_dotted_name)?;
    for secret in &addons.secrets {
        check("Secret key", secret.entries.iter().map(|(key, _)| key), is_secret_key)?;
    }
    for role in [Role::Server, Role::Agent] {
        check("file", addons.files.iter().filter(|file| file.role == role).map(|file| &file.name), is_dotted_name)?;
    }

    let secret = credential.map(|credential| credential.secret.expose()).filter(|text| text.len() >= SHORTEST_SOUGHT);
    let leaks = |text: &str| secret.is_some_and(|secret| text.contains(secret));
    if let Some(file) = addons.files.iter().find(|file| file.role == Role::Agent && leaks(&file.contents)) {
        return Err(Malformed(format!("the cloud credential in the agents' file {:?}", file.name)));
    }
    if let Some(chart) = addons.charts.iter().find(|chart| leaks(&chart.values.to_string())) {
        return Err(Malformed(format!("the cloud credential in the values of {:?}", chart.release)));
    }
    if let Some(manifest) = addons.manifests.iter().find(|manifest| leaks(&manifest.contents)) {
        return Err(Malformed(format!("the cloud credential in the manifest {:?}", manifest.name)));
    }
    Ok(addons)
}

fn check<'a>(
    what: &str,
    names: impl Iterator<Item = &'a String> + Clone,
    is_valid: impl Fn(&str) -> bool,
) -> Result<(), Malformed> {
    if let Some(name) = names.clone().find(|name| !is_valid(name)) {
        return Err(Malformed(format!("the invalid {what} name {name:?}")));
    }
    names.duplicates().next().map_or(Ok(()), |name| Err(Malformed(format!("the {what} name {name:?} twice"))))
}

pub fn is_label(name: &str, longest: usize) -> bool {
    name.len() <= longest && is_dns_label(name)
}

fn is_dotted_name(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_dns_label)
}

fn is_secret_key(key: &str) -> bool {
    (1..=253).contains(&key.len())
        && key != "."
        && !key.starts_with("..")
        && key.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.'))
}

#[cfg(test)]
mod tests {
    use rke2w_core::secret::Secret;

    use super::*;

    const SECRET: &str = "a-secret-of-some-length";

    fn vet_files(files: &[(Role, &str, &str)]) -> Result<(), String> {
        let files =
            files.iter().map(|&(role, name, text)| AddonFile { role, name: name.into(), contents: text.into() });
        let credential = Credential { id: "id".into(), secret: Secret::new(SECRET) };
        vet(Addons { files: files.collect(), ..Addons::default() }, Some(&credential))
            .map(drop)
            .map_err(|error| error.0)
    }

    #[test]
    fn a_file_stays_in_its_folder() {
        for name in ["", ".", "..", "../shadow", "a/b", "a b", "-rf", "a\n"] {
            assert_eq!(vet_files(&[(Role::Server, name, "")]), Err(format!("the invalid file name {name:?}")));
        }
    }

    #[test]
    fn each_role_has_its_own_files() {
        let server = (Role::Server, "cloud.conf", SECRET);
        assert_eq!(vet_files(&[server, (Role::Agent, "cloud.conf", "")]), Ok(()));
        assert_eq!(vet_files(&[server, server]).unwrap_err(), "the file name \"cloud.conf\" twice");
        assert!(vet_files(&[(Role::Agent, "cloud.conf", SECRET)]).unwrap_err().starts_with("the cloud credential"));
    }
}
