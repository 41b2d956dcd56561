//! Reads the root of an image as Linux does, through Joliet.

use std::collections::BTreeMap;

const SECTOR: usize = 2048;

/// Returns the image's label and its files.
pub fn read(image: &[u8]) -> (String, BTreeMap<String, Vec<u8>>) {
    let mut descriptors = image.chunks(SECTOR).skip(16).take_while(|sector| sector[0] != 255);
    let joliet = descriptors.find(|it| it.starts_with(b"\x02CD001") && it[88..].starts_with(b"%/E")).unwrap();
    assert_eq!(number(joliet, 80) * SECTOR, image.len());
    let extent = |record: &[u8]| &image[number(record, 2) * SECTOR..][..number(record, 10)];

    let (mut records, mut files) = (extent(&joliet[156..]), BTreeMap::new());
    while let [length @ 1..=255, ..] = records {
        let (record, rest) = records.split_at(usize::from(*length));
        if record[25] & 2 == 0 {
            files.insert(text(&record[33..][..usize::from(record[32])]), extent(record).to_vec());
        }
        records = rest;
    }
    (text(&joliet[40..72]).trim_end().into(), files)
}

/// Reads a number that is stored twice, once in each byte order.
fn number(bytes: &[u8], offset: usize) -> usize {
    let [little, big] = [offset, offset + 4].map(|offset| bytes[offset..][..4].try_into().unwrap());
    assert_eq!(u32::from_le_bytes(little), u32::from_be_bytes(big));
    u32::from_le_bytes(little) as usize
}

fn text(bytes: &[u8]) -> String {
    String::from_utf16(&bytes.chunks(2).map(|pair| u16::from_be_bytes([pair[0], pair[1]])).collect::<Vec<_>>()).unwrap()
}
