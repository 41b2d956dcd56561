//! Finds the hashes of the tokens in a snapshot that arrives in parts, and keeps nothing else of it.

use std::io::{self, Write};

use flate2::write::DeflateDecoder;

use crate::node::EtcdData;

const KEY_BYTES: usize = EtcdData::TOKEN_KEY.len() + EtcdData::HASH_DIGITS;
/// A zip entry's header has this many bytes before its name. The last four are the lengths of the two fields after it.
const ZIP_HEADER_BYTES: usize = 30;

pub struct Scanner(Stage);

enum Stage {
    Plain(Search),
    /// RKE2 compresses a snapshot as a zip file with one entry. The first part must hold that entry's whole header.
    Zipped {
        has_begun: bool,
        decoder: DeflateDecoder<Search>,
    },
}

#[derive(Default)]
struct Search {
    data: EtcdData,
    /// The end of the last part, in which a key may begin.
    rest: Vec<u8>,
}

impl Scanner {
    pub fn of(snapshot: &str) -> Self {
        Self(match snapshot.ends_with(".zip") {
            true => Stage::Zipped { has_begun: false, decoder: DeflateDecoder::new(Search::default()) },
            false => Stage::Plain(Search::default()),
        })
    }

    pub fn add(&mut self, mut part: &[u8]) -> io::Result<()> {
        let (has_begun, decoder) = match &mut self.0 {
            Stage::Plain(search) => return search.write_all(part),
            Stage::Zipped { has_begun, decoder } => (has_begun, decoder),
        };
        if !std::mem::replace(has_begun, true) {
            part = after_zip_header(part).ok_or_else(|| io::Error::other("it is no zip file"))?;
        }
        // The decoder takes nothing of the directory that follows the entry.
        while let taken @ 1.. = decoder.write(part)? {
            part = &part[taken..];
        }
        Ok(())
    }

    pub fn finish(self) -> io::Result<EtcdData> {
        match self.0 {
            Stage::Plain(search) => Ok(search.data),
            Stage::Zipped { decoder, .. } => Ok(decoder.finish()?.data),
        }
    }
}

fn after_zip_header(file: &[u8]) -> Option<&[u8]> {
    let ([b'P', b'K', 3, 4, .., a, b, c, d], rest) = file.split_first_chunk::<ZIP_HEADER_BYTES>()? else { return None };
    rest.get(usize::from(u16::from_le_bytes([*a, *b])) + usize::from(u16::from_le_bytes([*c, *d]))..)
}

impl Write for Search {
    fn write(&mut self, part: &[u8]) -> io::Result<usize> {
        self.rest.extend_from_slice(part);
        let hashes = self.rest.windows(KEY_BYTES).filter_map(|key| key.strip_prefix(EtcdData::TOKEN_KEY.as_bytes()));
        let hashes = hashes.filter(|hash| hash.iter().all(u8::is_ascii_hexdigit));
        self.data.token_hashes.extend(hashes.map(|hash| String::from_utf8_lossy(hash).into_owned()));
        self.rest.drain(..self.rest.len().saturating_sub(KEY_BYTES - 1));
        Ok(part.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::write::DeflateEncoder;

    use super::*;

    const DATABASE: &[u8] = b"\0\x17/bootstrap/0123456789ab\x10/bootstrap/not-a-hash-at-all\0/bootstrap/ba9876543210";

    fn hashes(name: &str, file: &[u8], first_part: usize) -> Vec<String> {
        let (mut scanner, (first, rest)) = (Scanner::of(name), file.split_at(first_part));
        [first].into_iter().chain(rest.chunks(5)).for_each(|part| scanner.add(part).unwrap());
        scanner.finish().unwrap().token_hashes.into_iter().collect()
    }

    #[test]
    fn finds_each_hash_wherever_the_parts_end() {
        assert_eq!(hashes("plain", DATABASE, 7), ["0123456789ab", "ba9876543210"]);
    }

    #[test]
    fn reads_the_entry_of_a_zip_file() {
        let header = [b"PK\x03\x04".as_slice(), &[0; 22], &[2, 0, 1, 0], b"db", &[9]].concat();
        let mut entry = DeflateEncoder::new(header, Compression::default());
        entry.write_all(DATABASE).unwrap();
        let file = [entry.finish().unwrap().as_slice(), b"PK\x01\x02 the directory"].concat();
        assert_eq!(hashes("a.zip", &file, 40), ["0123456789ab", "ba9876543210"]);
        assert!(Scanner::of("a.zip").add(DATABASE).is_err());
    }
}
