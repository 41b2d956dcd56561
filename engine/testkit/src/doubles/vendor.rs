//! A vendor's own description of its API, to validate a double against. The project may not redistribute those files.

use std::io::{self, Write};
use std::path::Path;
use std::{env, fs};

use serde_json::Value;

const FOLDER: &str = "RKE2W_VENDOR_APIS";

pub fn description(file: &str) -> Option<Value> {
    let Some(folder) = env::var_os(FOLDER) else {
        #[expect(clippy::explicit_write, reason = "the test runner would swallow what `eprintln!` writes")]
        writeln!(io::stderr(), "SKIPPED: the check against {file}, as {FOLDER} names no folder").unwrap();
        return None;
    };
    let path = Path::new(&folder).join(file);
    let bytes = fs::read(&path).unwrap_or_else(|error| panic!("{FOLDER} is set, but {}: {error}", path.display()));
    Some(serde_json::from_slice(&bytes).unwrap())
}
