//! Merges one cluster's entries into a kubeconfig that may hold other clusters.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rke2w_core::problem::Problem;
use rke2w_core::render;
use rke2w_core::spec::Environment;
use rke2w_system::SystemEnvironment;
use serde_json::{Map, Value};

use crate::files;

const MAX_FILE_BYTES: u64 = 16 << 20;
const LISTS: [&str; 3] = ["clusters", "users", "contexts"];

/// The file that `kubectl config` adds to: of those in `KUBECONFIG`, the first that exists, else the last.
pub fn destination(variable: Option<OsString>, home: Option<PathBuf>) -> Result<PathBuf, Problem> {
    let listed: Vec<_> =
        variable.iter().flat_map(std::env::split_paths).filter(|path| !path.as_os_str().is_empty()).collect();
    let chosen = listed.iter().find(|path| path.exists()).or(listed.last()).cloned();
    chosen
        .or(home.map(|home| home.join(".kube/config")))
        .ok_or_else(|| Problem::new("there is no home folder to find .kube/config in").hint("set KUBECONFIG"))
}

pub fn into_file(path: &Path, fresh: &Value, name: &str, force: bool) -> Result<(), Problem> {
    let merge_locked = || {
        let _lock = KubeconfigLock::take(path)?;
        // Write to a symlink's target, so that the symlink is not replaced.
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let text = match SystemEnvironment.read(&path, MAX_FILE_BYTES) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            read => read.map_err(Problem::new)?,
        };
        files::write_private(&path, &render::yaml(&merge(parse(&text)?, fresh, name, force)?)?)
    };
    merge_locked().map_err(|problem| problem.during(format!("{} is left as it was", path.display())))
}

/// kubectl's own lock: a file that exists while a kubeconfig is being changed.
struct KubeconfigLock(PathBuf);

impl KubeconfigLock {
    fn take(kubeconfig: &Path) -> Result<Self, Problem> {
        let path = kubeconfig.with_added_extension("lock");
        match path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create_new(&path)) {
            Ok(_) => Ok(Self(path)),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                Err(Problem::new("another program is changing it")
                    .hint(format!("try again; if none is running, remove {}", path.display())))
            }
            Err(error) => Err(Problem::new(error).hint("check the folder's permissions")),
        }
    }
}

impl Drop for KubeconfigLock {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}

fn not_a_kubeconfig(cause: &str) -> Problem {
    Problem::new(format!("it is not a kubeconfig{cause}")).hint("fix it, or name another file in KUBECONFIG")
}

fn parse(text: &str) -> Result<Map<String, Value>, Problem> {
    // The parser's own message would quote the file, which holds private keys.
    let parsed: Option<_> = serde_saphyr::from_str(text).map_err(|error| {
        not_a_kubeconfig(&error.location().map(|at| format!(" at line {}", at.line())).unwrap_or_default())
    })?;
    Ok(parsed.unwrap_or_default())
}

fn entry<'a>(config: &'a Value, list: &str, name: &str) -> Option<&'a Value> {
    config[list].as_array()?.iter().find(|entry| entry["name"] == name)
}

fn authority<'a>(config: &'a Value, name: &str) -> Option<&'a Value> {
    entry(config, "clusters", name)?["cluster"].get("certificate-authority-data")
}

fn merge(config: Map<String, Value>, fresh: &Value, name: &str, force: bool) -> Result<Value, Problem> {
    let mut config = Value::Object(config);
    let is_ours = authority(&config, name).is_some_and(|ca| Some(ca) == authority(fresh, name));
    if !is_ours && !force && LISTS.iter().any(|list| entry(&config, list, name).is_some()) {
        return Err(Problem::new(format!("it uses the name `{name}` for another cluster"))
            .hint("if that cluster is gone, pass --force to replace its entries"));
    }

    for key in ["apiVersion", "kind", "current-context"] {
        if config[key].is_null() || config[key] == "" {
            config[key] = fresh[key].clone();
        }
    }
    for list in LISTS {
        let Some(new) = entry(fresh, list, name).cloned() else { continue };
        let mut entries = match config[list].take() {
            Value::Null => Vec::new(),
            Value::Array(entries) => entries,
            _ => return Err(not_a_kubeconfig(&format!(", as `{list}` is not a list"))),
        };
        match entries.iter_mut().find(|entry| entry["name"] == name) {
            None => entries.push(new),
            // Keep what the user added, such as a namespace or a proxy. A user entry is replaced instead, as two
            // authentication methods would conflict.
            Some(old) if is_ours && list != "users" => overlay(old, new),
            Some(old) => *old = new,
        }
        config[list] = entries.into();
    }
    Ok(config)
}

fn overlay(old: &mut Value, new: Value) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            new.into_iter().for_each(|(key, value)| overlay(old.entry(key).or_insert(Value::Null), value));
        }
        (old, new) => *old = new,
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use serde_json::json;

    use super::*;

    fn config(name: &str, ca: &str, key: &str) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{ "name": name, "cluster": { "server": "https://192.0.2.1", "certificate-authority-data": ca } }],
            "users": [{ "name": name, "user": { "client-key-data": key } }],
            "contexts": [{ "name": name, "context": { "cluster": name, "user": name } }],
            "current-context": name,
        })
    }

    /// Merges `demo` into a file, and reads it back with another parser. A refusal must leave the file intact.
    fn merged(before: &str, force: bool) -> Result<Value, Problem> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config");
        fs::write(&path, before).unwrap();
        let outcome = into_file(&path, &config("demo", "CA", "new"), "demo", force);
        let after = fs::read_to_string(&path).unwrap();
        assert!(outcome.is_ok() || after == before);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
        outcome.map(|()| serde_yaml::from_str(&after).unwrap())
    }

    #[test]
    fn keeps_all_else() {
        let mut other = config("work", "other", "key");
        other["preferences"] = json!({ "colors": true });
        other["users"][0]["user"] = json!({ "exec": { "args": ["0123", "true", "1e3", "a: b #c", ""], "env": null } });
        let saved_on_windows = format!("\u{feff}{}", serde_yaml::to_string(&other).unwrap().replace('\n', "\r\n"));

        for list in LISTS {
            other[list].as_array_mut().unwrap().push(config("demo", "CA", "new")[list][0].clone());
        }
        assert_eq!(merged(&saved_on_windows, false).unwrap(), other);
    }

    #[test]
    fn fills_an_empty_file() {
        for empty in ["", "# nothing\n", "clusters: null\nusers: []\ncurrent-context: \"\"\n"] {
            assert_eq!(merged(empty, false).unwrap(), config("demo", "CA", "new"), "{empty}");
        }
    }

    #[test]
    fn renews_the_key_and_keeps_the_namespace() {
        let [old, new] = ["old", "new"].map(|key| {
            let mut config = config("demo", "CA", key);
            config["contexts"][0]["context"]["namespace"] = "web".into();
            config
        });
        assert_eq!(merged(&old.to_string(), false).unwrap(), new);
    }

    #[test]
    fn replaces_another_cluster_of_the_same_name_only_by_force() {
        for same_name in [config("demo", "other", "key"), json!({ "users": [{ "name": "demo", "user": {} }] })] {
            assert!(merged(&same_name.to_string(), false).unwrap_err().message.contains("for another cluster"));
            assert_eq!(merged(&same_name.to_string(), true).unwrap(), config("demo", "CA", "new"));
        }
    }

    #[test]
    fn refuses_what_is_no_kubeconfig_without_quoting_it() {
        for broken in ["users:\n- token: [hunter2\n", "hunter2", "users: hunter2", "a: hunter2\n---\nb: 1\n"] {
            let refusal = format!("{:?}", merged(broken, true).unwrap_err());
            assert!(refusal.contains("is not a kubeconfig") && !refusal.contains("hunter2"), "{refusal}");
        }
    }

    #[test]
    fn follows_a_link_and_heeds_kubectls_lock() {
        let folder = tempfile::tempdir().unwrap();
        let [link, real, lock] = ["config", "real", "config.lock"].map(|name| folder.path().join(name));
        let merge = || into_file(&link, &config("demo", "CA", "new"), "demo", false);
        fs::write(&real, "").unwrap();
        symlink(&real, &link).unwrap();
        merge().unwrap();
        assert!(link.is_symlink() && fs::read_to_string(&real).unwrap().contains("demo"));
        assert_eq!(fs::metadata(&real).unwrap().permissions().mode() & 0o777, 0o600);

        fs::write(&lock, "").unwrap();
        assert!(merge().unwrap_err().message.contains("another program") && lock.exists());
    }

    #[test]
    fn chooses_the_file_as_kubectl_does() {
        let existing = tempfile::NamedTempFile::new().unwrap();
        let chosen = |variable: &str| destination(Some(variable.into()), Some("/home/me".into())).unwrap();
        assert_eq!(chosen(""), Path::new("/home/me/.kube/config"));
        assert_eq!(chosen("/missing/a:/missing/b:"), Path::new("/missing/b"));
        assert_eq!(chosen(&format!("/missing/a:{}:/missing/b", existing.path().display())), existing.path());
    }
}
