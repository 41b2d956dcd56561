//! `ssh.authorized_keys`.

use std::path::Path;

use itertools::Itertools;

use crate::node::PublicKey;
use crate::problem::Problem;
use crate::spec::environment::Files;
use crate::spec::reading::reader::{Field, Read};

const MAX_FILE_BYTES: u64 = 256 << 10;
/// About as many as fit into a machine's user-data.
const MAX_KEYS: usize = 1_000;
const KEY_TYPES: [&str; 3] = ["ssh-", "ecdsa-", "sk-"];
/// What PEM, OpenSSH's own format and PuTTY put at the start of a private key.
const PRIVATE_MARKS: [&str; 2] = ["PRIVATE KEY--", "PuTTY-User-Key-File"];
/// The headers of public keys that PuTTYgen and OpenSSL save, each with `ssh-keygen`'s name for the format.
const OTHER_FORMATS: [(&str, &str); 3] =
    [("BEGIN SSH2 PUBLIC KEY", "RFC4716"), ("BEGIN PUBLIC KEY", "PKCS8"), ("BEGIN RSA PUBLIC KEY", "PEM")];
const TRUST_A_CA: &str = "to trust a CA, use `cloud_config.write_files` for its key, and for a file in \
                          /etc/ssh/sshd_config.d that names it as `TrustedUserCAKeys`";

pub fn authorized_keys(field: &Field, files: &Files) -> Read<Vec<PublicKey>> {
    let mut keys = Vec::new();
    field.list(|item| {
        if keys.len() <= MAX_KEYS {
            keys.extend(inline_or_file(item, files)?);
        }
        Ok(())
    });
    if keys.len() > MAX_KEYS {
        return Err(
            Problem::new(format!("there are more than {MAX_KEYS} keys")).hint(format!("list fewer; {TRUST_A_CA}"))
        );
    }
    Ok(keys.into_iter().unique_by(PublicKey::to_string).collect())
}

fn inline_or_file(field: &Field, files: &Files) -> Read<Vec<PublicKey>> {
    let text = field.private_text()?.trim();
    let has_type = text.contains(' ') && KEY_TYPES.iter().any(|prefix| text.starts_with(prefix));
    // A key starts with a length, whose leading zeros are `AAAA` in base64.
    if has_type || text.contains("AAAA") || text.contains('\n') {
        return public_keys(text, "this");
    }
    let written = Path::new(field.text()?);
    if written.starts_with("~") {
        field.warn(
            Problem::new("a path under `~` is a different key for each person who applies this file")
                .hint("paste the key itself here, or keep its file beside this one"),
        );
    }
    let path = files.resolve(written)?;
    public_keys(&files.read(&path, MAX_FILE_BYTES)?, &path.display().to_string())
}

/// `source` is what messages call the text.
pub fn public_keys(text: &str, source: &str) -> Read<Vec<PublicKey>> {
    refuse_private_key(text, source)?;
    if let Some((_, format)) = OTHER_FORMATS.iter().find(|(mark, _)| text.contains(mark)) {
        return Err(Problem::new(format!("{source} is a public key in the format {format}, not in OpenSSH's"))
            .hint(format!("`ssh-keygen -i -m {format} -f FILE` converts it")));
    }
    let hint = "a key is one line such as `ssh-ed25519 AAAA… comment`, as in a `.pub` file, with no options before it";
    let lines = (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let keys = lines.map(|(number, line)| {
        // sshd accepts any whitespace between the fields.
        line.split_whitespace().join(" ").parse().map_err(|_| {
            let place =
                if text.trim().contains('\n') { format!("line {number} of {source}") } else { source.to_owned() };
            match line.split_whitespace().next().unwrap_or_default() {
                kind if kind.ends_with("-cert-v01@openssh.com") => Problem::new(format!("{place} is a certificate"))
                    .hint(format!("list the plain key, from the file without `-cert` in its name; {TRUST_A_CA}")),
                options if options.contains("cert-authority") => {
                    Problem::new(format!("{place} names a CA, and only plain keys go here")).hint(TRUST_A_CA)
                }
                _ => Problem::new(format!("{place} is not an SSH public key")).hint(hint),
            }
        })
    });
    let keys = keys.collect::<Read<Vec<_>>>()?;
    if keys.is_empty() {
        return Err(Problem::new(format!("{source} holds no key")).hint(hint));
    }
    Ok(keys)
}

pub fn refuse_private_key(text: &str, source: &str) -> Read<()> {
    if PRIVATE_MARKS.iter().any(|mark| text.contains(mark)) {
        return Err(Problem::new(format!("{source} is a private key"))
            .hint("keep it to yourself: rke2w needs only the public key, from the `.pub` file beside it"));
    }
    Ok(())
}
