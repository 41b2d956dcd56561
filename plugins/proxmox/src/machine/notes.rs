//! A VM's notes, which hold its mark and the user's metadata among whatever people write there.

use std::collections::BTreeMap;

use serde_json::json;

const CLUSTER: &str = "A node of the cluster ";
const METADATA: &str = "rke2w metadata: ";

pub fn first(cluster_name: &str, mark: &str) -> String {
    format!("{CLUSTER}{cluster_name}. rke2w knows it by this line and by its tags:\n\n{mark}\n")
}

pub fn cluster_name(notes: &str) -> Option<&str> {
    Some(notes.split_once(CLUSTER)?.1.split_once('.')?.0)
}

pub fn metadata(notes: &str) -> Vec<(String, String)> {
    let line = notes.lines().find_map(|line| line.strip_prefix(METADATA));
    let metadata: Option<BTreeMap<_, _>> = line.and_then(|json| serde_json::from_str(json).ok());
    metadata.into_iter().flatten().collect()
}

pub fn with_metadata(notes: &str, metadata: &[(String, String)]) -> String {
    let others = notes.lines().filter(|line| !line.starts_with(METADATA)).collect::<Vec<_>>().join("\n");
    match metadata {
        [] => format!("{}\n", others.trim_end()),
        _ => format!("{}\n\n{METADATA}{}\n", others.trim_end(), json!(BTreeMap::from_iter(metadata.iter().cloned()))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metadata_comes_and_goes_among_peoples_notes() {
        let notes = first("demo", "mark") + "\nAsk before a restart.\n";
        let pairs = vec![("a: b".to_owned(), "two\nlines, \"é\"".to_owned())];
        let labelled = with_metadata(&with_metadata(&notes, &[("old".into(), "1".into())]), &pairs);
        assert_eq!(cluster_name(&labelled), Some("demo"));
        assert_eq!((metadata(&labelled), with_metadata(&labelled, &[])), (pairs, notes));
    }
}
