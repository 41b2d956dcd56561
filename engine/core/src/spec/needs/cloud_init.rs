//! The keys of `cloud_config`. cloud-init skips what it cannot use, and says so only in its log. These are warnings,
//! as a correction replaces the nodes.

use std::sync::LazyLock;

use serde_json::Value as Json;

use super::Review;
use crate::spec::Pool;
use crate::spec::reading::fields::{Fields, Flaw};

static KEYS: LazyLock<Fields> = LazyLock::new(|| Fields::parse(include_str!("../machines/cloud-init-keys.txt")));
static FILE_KEYS: LazyLock<Fields> = LazyLock::new(|| {
    Fields::parse(
        "path text\ncontent text\nsource map\nowner text\npermissions any\nencoding text\nappend any\ndefer any",
    )
});
/// A file in one of cloud-init's other encodings needs the tag `!!binary`.
const ENCODINGS: [&str; 7] = ["text/plain", "b64", "base64", "gz+b64", "gz+base64", "gzip+b64", "gzip+base64"];
const FILES: &str = "cloud_config.write_files";
/// The most entries of `write_files` that are checked. More do not fit into user-data.
const MAX_FILES: usize = 500;

pub(super) fn check(pool: &Pool, review: &mut Review) {
    let config = &pool.host.cloud_config;
    for (key, flaw) in KEYS.flaws(&config.rest) {
        let hint = advice(flaw, "check it against cloud-init's reference");
        review.warn(&format!("cloud_config.{key}"), "cloud-init skips a key that it does not know", hint);
    }
    for (path, file) in config.files().take(MAX_FILES) {
        for (key, flaw) in FILE_KEYS.flaws(file) {
            let hint =
                advice(flaw, "a file takes path, content, source, owner, permissions, encoding, append and defer");
            review.warn(FILES, format!("cloud-init cannot use the `{key}` of {}", path.display()), hint);
        }
        if file.get("encoding").and_then(Json::as_str).is_some_and(|it| !ENCODINGS.contains(&&*it.to_lowercase())) {
            let cause = format!("cloud-init cannot use the `encoding` of {}", path.display());
            review.warn(FILES, cause, "write `b64`, or `gz+b64` for gzip in base64");
        }
        // The number of a real mode, such as 420 for 0644, is rarely also a mode's digits.
        let mode = file.get("permissions").and_then(Json::as_u64).filter(|mode| *mode > 0o777 || mode % 100 == 0);
        if let Some(mode) = mode.filter(|mode| *mode != 0) {
            let cause = format!("cloud-init reads the `permissions` of {} as a decimal number", path.display());
            review.warn(FILES, cause, format!("write `0{mode}`"));
        }
    }
}

fn advice(flaw: Flaw, if_unknown: &str) -> String {
    match flaw {
        Flaw::WrongType(problem) => format!("{problem}: put text in quotes, or in a block after `|`"),
        Flaw::Misspelt(meant) => format!("did you mean `{meant}`?"),
        Flaw::Unknown => if_unknown.to_owned(),
    }
}
