//! The cluster as a Mermaid flowchart, with one box for each pool.

use itertools::Itertools;

use super::counted;
use crate::blueprint::Blueprint;
use crate::cloud::Role;
use crate::secret::mask;

pub fn mermaid(blueprint: &Blueprint) -> String {
    let network = &blueprint.cluster.network;
    // A lone server keeps the public address on its own port.
    let is_lone = blueprint.servers().count() == 1;
    let mut boxes = vec![format!("vip([{}])", label([format!("VIP {}", network.vip)]))];
    let mut links = vec!["users -->|SSH, API| public".to_owned()];
    links.extend((!is_lone).then(|| "public --> vip".to_owned()));

    for (index, nodes) in blueprint.nodes.chunk_by(|a, b| a.template.pool.name == b.template.pool.name).enumerate() {
        let Some(pool) = nodes.first().map(|node| &node.template.pool) else { continue };
        let zones = nodes.iter().filter_map(|node| node.zone.as_ref()).unique().join(", ");
        let lines = [format!("{}: {}", pool.name, counted(nodes.len(), pool.role)), pool.flavor.clone(), zones];
        boxes.push(format!("pool{index}[{}]", label(lines)));
        match pool.role {
            Role::Server => {
                links.push(format!("vip --> pool{index}"));
                links.extend(is_lone.then(|| format!("public --> pool{index}")));
            }
            Role::Agent => links.push(format!("pool{index} -.->|joins| vip")),
        }
    }

    let outside = ["users([users])".to_owned(), "public([floating IP])".to_owned()];
    let subnet = [format!("subgraph subnet[{}]", label([format!("subnet {}", network.subnet)]))];
    let inside = boxes.into_iter().map(|line| format!("  {line}"));
    let lines = itertools::chain!(outside, subnet, inside, ["end".to_owned()], links);
    format!("flowchart LR\n{}", lines.map(|line| format!("  {line}\n")).join(""))
}

/// Lines of text in quotes. Mermaid reads `#35;` as the character of that number.
fn label<const N: usize>(lines: [String; N]) -> String {
    let escape = |c: char| match c.is_alphanumeric() || " -.,:/".contains(c) {
        true => c.to_string(),
        false => format!("#{};", u32::from(c)),
    };
    let lines = lines.iter().filter(|line| !line.is_empty());
    format!("\"{}\"", lines.map(|line| mask(line).chars().map(escape).join("")).join("<br>"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_label_cannot_end_its_box() {
        assert_eq!(super::label(["a\"]\n`".into(), String::new(), "b".into()]), "\"a#34;#93;#10;#96;<br>b\"");
    }
}
