//! `bastion`: the host that SSH goes through.

use super::network::host;
use crate::node::UsersBastion;
use crate::problem::Problem;
use crate::spec::Pool;
use crate::spec::machines::pool::{Shared, lone_machine};
use crate::spec::machines::ssh_keys;
use crate::spec::reading::reader::{Field, Read, Table};
use crate::spec::reading::values::{not_a, number};

#[derive(Debug, Clone)]
pub enum Bastion {
    Users(UsersBastion),
    /// A bastion that rke2w makes, described as a pool of one machine.
    Made(Box<Pool>),
}

pub fn read(field: &Field, shared: &Shared) -> Read<Bastion> {
    match (field.has("host"), field.has("flavor")) {
        (true, false) => field.table(|table| Bastion::Users(users(table))),
        (false, true) => field.table(|table| Bastion::Made(lone_machine(table, "bastion", shared).into())),
        _ => Err(Problem::new("expected either `host` or `flavor`")
            .hint("write `{ host: HOST, user: USER }` for your own, or `{ flavor: FLAVOR }` to have one made")),
    }
}

fn users(table: &mut Table) -> UsersBastion {
    UsersBastion {
        host: table.required("host", "bastion.example.com", bare_host).unwrap_or_default(),
        port: table.optional("port", number(1..=u16::MAX)).unwrap_or(22),
        user: table.required("user", "USER", user).unwrap_or_default(),
        host_keys: table.or_default("host_key", |field| {
            Ok(field.list(|item| ssh_keys::public_keys(item.private_text()?, "this")).concat())
        }),
    }
}

fn bare_host(field: &Field) -> Read<String> {
    let host = host(field)?;
    match host.parse::<std::net::IpAddr>().is_ok() || is_plain(&host) {
        true => Ok(host),
        false => Err(not_a("a host's name or address", &host).hint("a port goes under `port`")),
    }
}

fn user(field: &Field) -> Read<String> {
    let text = field.text()?;
    match is_plain(&text.replace('@', "")) {
        true => Ok(text.to_owned()),
        false => Err(not_a("a user's name", text).hint("use letters, digits, `.`, `-`, `_` and `@`")),
    }
}

/// Whether OpenSSH's configuration reads `word` as a single word, and never as an option.
fn is_plain(word: &str) -> bool {
    !word.starts_with('-') && word.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c))
}
