//! An ISO 9660 image of a few files in its root. Joliet gives them their real names, as ISO 9660
//! has no hyphen and no lower case.

const SECTOR: usize = 2048;
/// The sector of the first volume descriptor. The sectors before it are the system area.
const DESCRIPTORS: usize = 16;
/// After the two descriptors and their terminator, each tree has two path tables and its root.
const TREES: usize = DESCRIPTORS + 3;
const SECTORS_OF_A_TREE: usize = 3;
const FILES: usize = TREES + 2 * SECTORS_OF_A_TREE;
/// Empty sectors at the end, because readers read ahead.
const PADDING: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Tree {
    Primary,
    Joliet,
}

impl Tree {
    fn encode(self, text: &str) -> Vec<u8> {
        match self {
            Self::Primary => text.into(),
            Self::Joliet => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        }
    }

    fn file_name(self, name: &str) -> Vec<u8> {
        match self {
            Self::Primary => format!("{}.;1", name.to_uppercase().replace('-', "_")).into(),
            Self::Joliet => self.encode(name),
        }
    }

    fn first_sector(self) -> usize {
        TREES + self as usize * SECTORS_OF_A_TREE
    }

    /// The root directory's record for itself if `name` is 0, or for its parent if `name` is 1.
    fn root(self, name: u8) -> Vec<u8> {
        record(&[name], self.first_sector() + 2, SECTOR, true)
    }
}

/// The files must be in the order of their names, and few enough for one sector to list them.
pub fn write(label: &str, files: &[(&str, &[u8])]) -> Vec<u8> {
    let (mut data, mut places) = (Vec::new(), Vec::new());
    for (_, contents) in files {
        places.push(FILES + data.len() / SECTOR);
        append(&mut data, contents);
    }
    let sectors = FILES + data.len() / SECTOR + PADDING;

    let mut image = vec![0; DESCRIPTORS * SECTOR];
    append(&mut image, &descriptor(Tree::Primary, label, sectors));
    append(&mut image, &descriptor(Tree::Joliet, label, sectors));
    append(&mut image, b"\xffCD001\x01");
    for tree in [Tree::Primary, Tree::Joliet] {
        let root = (tree.first_sector() + 2) as u32;
        append(&mut image, &[&[1, 0][..], &root.to_le_bytes(), &[1, 0, 0, 0]].concat());
        append(&mut image, &[&[1, 0][..], &root.to_be_bytes(), &[0, 1, 0, 0]].concat());
        let mut directory = [tree.root(0), tree.root(1)].concat();
        for ((name, contents), place) in files.iter().zip(&places) {
            directory.extend(record(&tree.file_name(name), *place, contents.len(), false));
        }
        append(&mut image, &directory);
    }
    image.extend(data);
    image.resize(sectors * SECTOR, 0);
    image
}

/// Appends `bytes`, padded to a whole number of sectors.
fn append(image: &mut Vec<u8>, bytes: &[u8]) {
    image.extend(bytes);
    image.resize(image.len().next_multiple_of(SECTOR), 0);
}

/// A volume descriptor, as in ECMA-119, 8.4 and 8.5.
fn descriptor(tree: Tree, label: &str, sectors: usize) -> Vec<u8> {
    let mut descriptor = vec![0; SECTOR];
    let mut put = |offset: usize, bytes: &[u8]| descriptor[offset..][..bytes.len()].copy_from_slice(bytes);
    let text = |text: &str, bytes: usize| tree.encode(&format!("{text:bytes$}"))[..bytes].to_vec();
    let tables = tree.first_sector() as u32;
    put(0, if tree == Tree::Primary { b"\x01CD001\x01" } else { b"\x02CD001\x01" });
    put(8, &text("", 32));
    put(40, &text(label, 32));
    put(80, &both_ways(sectors));
    put(88, if tree == Tree::Joliet { b"%/E" } else { b"" });
    // The size of the volume set (1), this volume's number in it (1), and the size of a sector.
    put(120, &[1, 0, 0, 1, 1, 0, 0, 1, 0, 8, 8, 0]);
    put(132, &both_ways(10));
    put(140, &tables.to_le_bytes());
    put(148, &(tables + 1).to_be_bytes());
    put(156, &tree.root(0));
    put(190, &text("", 512));
    for name_of_a_file in [702, 739, 776] {
        put(name_of_a_file, &text("", 36));
    }
    for date in [813, 830, 847, 864] {
        put(date, b"0000000000000000");
    }
    put(881, &[1]);
    descriptor
}

/// A directory record, as in ECMA-119, 9.1.
fn record(name: &[u8], sector: usize, bytes: usize, is_directory: bool) -> Vec<u8> {
    const EPOCH: [u8; 7] = [70, 1, 1, 0, 0, 0, 0];
    let length = (33 + name.len()).next_multiple_of(2);
    let flags_to_name = [if is_directory { 2 } else { 0 }, 0, 0, 1, 0, 0, 1, name.len() as u8];
    let mut record =
        [&[length as u8, 0][..], &both_ways(sector), &both_ways(bytes), &EPOCH, &flags_to_name, name].concat();
    record.resize(length, 0);
    record
}

fn both_ways(number: usize) -> Vec<u8> {
    [(number as u32).to_le_bytes(), (number as u32).to_be_bytes()].concat()
}
