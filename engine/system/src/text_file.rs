//! Reads a user's file as text. All of rke2w does that through this module.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use rke2w_core::text::decode;

/// The size limit in bytes for a file with a private key.
pub const LARGEST_KEY: u64 = 64 << 10;

/// A file's text, the same whichever system's editor saved it: UTF-8, or UTF-16 with its byte-order
/// mark, and any line ends.
pub fn read(path: &Path, limit: u64) -> io::Result<String> {
    decode(&read_bytes(path, limit)?)
}

/// Reads up to `limit` bytes. The limit is checked while reading, because a pipe has no size to check first.
pub fn read_bytes(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(limit.saturating_add(1)).read_to_end(&mut bytes)? as u64 > limit {
        let size = if limit >> 20 > 0 { format!("{} MiB", limit >> 20) } else { format!("{} KiB", limit >> 10) };
        return Err(io::Error::new(ErrorKind::FileTooLarge, format!("it is larger than {size}")));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_with_no_end_is_not_read_to_it() {
        assert_eq!(read(Path::new("/dev/zero"), 64 << 10).unwrap_err().to_string(), "it is larger than 64 KiB");
    }
}
