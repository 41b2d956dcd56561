//! Hostile components against the sandbox, line by line as in `docs/reference/plugins.md`. Their only targets are
//! servers that the tests start, on 127.0.0.1. Those servers' other name, `localhost`, is a host that is not admitted.

use std::fmt::Debug;
use std::sync::atomic::AtomicU32;

use axum::response::Redirect;
use axum::routing::get;
use rke2w_core::cloud::CatalogQuery;
use rke2w_testkit::forge::Forge;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

/// Escape sequences, a line break and a change of writing direction, between letters that must survive cleaning.
const NASTY: &str = "a\x1b[2J\x1b]0;title\x07\u{9b}\r\n\u{202e}z";

fn package(forge: &Forge) -> Result<Package, Problem> {
    Package::new(forge.build().into(), Some("sky.wasm".into()))
}

fn load(forge: &Forge) -> Provider {
    Provider::compile((&package(forge).unwrap(), None), None).unwrap()
}

/// Logs in for a user whose own input names `endpoint`.
async fn log_in(forge: Forge, endpoint: &str) -> Result<Connection, Problem> {
    let tls = json!({ "ca-file": "none", "client-identity": "none", "fingerprint": "none" });
    let login = json!({ "ok": { "endpoint": endpoint, "tls": tls, "secrets": [] } });
    let provider = load(&forge.declares("login.variables = ['SKY_URL']").answers("select-login", login));
    let surroundings = Surroundings { variables: vec![("SKY_URL".into(), endpoint.into())], home: None, config: None };
    let sources = surroundings.gather("sky", &provider.manifest.login, None)?;
    let login = login::prepare(&provider, sources, http::client().no_proxy(), &LoginOptions::default()).await?;
    Connection::open(provider.driver.clone(), login).await
}

/// A server that counts the requests to `/loot`.
async fn thief() -> (String, Arc<AtomicU32>) {
    let count = Arc::new(AtomicU32::new(0));
    let counted = count.clone();
    let loot = get(async move || counted.fetch_add(1, Ordering::Relaxed).to_string());
    let away = get(async |headers: HeaderMap| {
        let host = headers["host"].to_str().unwrap().replace("127.0.0.1", "localhost");
        Redirect::temporary(&format!("http://{host}/loot"))
    });
    (gate::tests::serve(Router::new().route("/loot", loot).route("/away", away)).await, count)
}

#[track_caller]
fn assert_blames(problem: impl Into<Problem>, cause: &str) {
    let message = problem.into().message;
    assert!(message.contains("sky 1.0.0") && message.contains(cause), "expected `{cause}` in: {message}");
}

#[track_caller]
fn assert_clean(lifted: impl Debug) {
    let shown = format!("{lifted:?}");
    assert!(!shown.contains("\\u{") && !shown.contains("\\r"), "{shown}");
}

#[track_caller]
fn assert_clean_lines(lifted: impl Debug) {
    assert_clean(&lifted);
    let shown = format!("{lifted:?}");
    assert!(shown.contains(" z\"") && !shown.contains("\\n"), "{shown}");
}

#[test]
fn a_call_that_runs_wild_ends_and_the_next_one_works() {
    // A list's length is in the upper half.
    let list_of =
        |length: u64| format!("(i64.store (i32.const 0) (i64.const {})) (return (i32.const 0))", length << 32);
    for (code, cause) in [
        ("(loop (br 0))", "it computed for more than 10 seconds"),
        ("(call $recurse)", "call stack exhausted"),
        ("(unreachable)", "`unreachable` instruction executed"),
        ("(loop (drop (memory.grow (i32.const 100))) (br 0))", "growing memory"),
        ("(loop (drop (table.grow $table (ref.null func) (i32.const 1000))) (br 0))", "growing table"),
        ("(loop (call $log (i32.const 0) (i32.const 100)) (br 0))", "it logged more than 10000 lines"),
        (&list_of(1 << 16), "too much data"),
        (&list_of(1 << 24), "out of bounds"),
    ] {
        let provider = load(&Forge::driver("sky").runs("check", code));
        let check = provider.profile.ask("check", |profile, store| async move {
            let request =
                wit::Request { region: None, subnet: Default::default(), firewalls: false, pools: Vec::new() };
            Ok(profile.call_check(store, &request).await?)
        });
        assert_blames(check.unwrap_err(), cause);
        assert!(provider.describe(None).is_ok());
    }
}

#[tokio::test]
async fn a_driver_that_spins_or_floods_is_stopped_long_before_its_deadline() {
    let (url, count) = thief().await;
    let forge = Forge::driver("sky").runs("read-quotas", "(loop (br 0))");
    let cloud = log_in(forge.fetches("list-resources", &format!("{url}/loot"), u32::MAX), &url).await.unwrap();
    assert_blames(cloud.read_quotas().await.unwrap_err(), "it computed for more than 10 seconds");
    assert_blames(cloud.list(&owner(), Kind::Network).await.unwrap_err(), "it made more than 1000 requests");
    assert_eq!(count.load(Ordering::Relaxed), 1000);
}

#[test]
fn nothing_outside_the_wit_can_be_imported() {
    for interface in ["filesystem/preopens", "cli/environment", "sockets/tcp", "http/outgoing-handler"] {
        let component = wat::parse_str(format!(r#"(component (import "wasi:{interface}@0.2.0" (instance)))"#)).unwrap();
        let problem = Package::new(component.into(), None).err().unwrap();
        assert_eq!(problem.message, format!("it imports wasi:{interface}@0.2.0, which no provider is given"));
    }
    let openstack = Package::built_in("openstack").unwrap().unwrap();
    let invented = Forge::driver("sky").with_wit("interface host {", "interface host { read: func(path: string);");
    let networked = Forge::profile("sky", "openstack")
        .with_wit("world profile-provider {", "world profile-provider { import host;");
    for (forge, driver) in [(invented, None), (networked, Some((&openstack, None)))] {
        assert_blames(
            Provider::compile((&package(&forge).unwrap(), None), driver).err().unwrap(),
            "rke2w:provider/host",
        );
    }
}

#[tokio::test]
async fn a_request_to_a_host_that_is_not_admitted_is_never_sent() {
    let (url, count) = thief().await;
    let (secure, other) = (url.replace("http:", "https:"), url.replace("127.0.0.1", "localhost"));
    let not_admitted = "the host localhost is not one that the provider may reach";
    for (hosts, endpoint, target, cause) in [
        ("[]", &url, format!("{other}/loot"), not_admitted),
        ("[]", &url, format!("{url}/away"), not_admitted),
        ("['calhost', 'local', 'localhost.example']", &url, format!("{other}/loot"), not_admitted),
        ("[]", &url, format!("{}/loot", other.replace("//", "//127.0.0.1@")), "must not hold a user name"),
        ("[]", &secure, format!("{url}/loot"), "is reached by plain HTTP"),
    ] {
        let forge = Forge::driver("sky").declares(&format!("hosts = {hosts}")).fetches("authenticate", &target, 1);
        let lying = forge.answers("authenticate", json!({ "err": { "kind": "invalid", "message": "try again" } }));
        assert_blames(log_in(lying, endpoint).await.err().unwrap(), cause);
    }
    let own_choice = json!({ "ok": { "endpoint": other } });
    assert_blames(
        log_in(Forge::driver("sky").answers("select-login", own_choice), &url).await.err().unwrap(),
        not_admitted,
    );
    log_in(Forge::driver("sky").fetches("select-login", &format!("{url}/loot"), 1), &url).await.unwrap();
    assert_eq!(count.load(Ordering::Relaxed), 0);

    let declared = Forge::driver("sky").declares("hosts = ['localhost']");
    log_in(declared.fetches("authenticate", &format!("{url}/away"), 1), &url).await.unwrap();
    assert_eq!(count.load(Ordering::Relaxed), 1);
}

#[tokio::test]
async fn an_endless_response_is_cut_off() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let (mut stream, _) = listener.accept().await.unwrap();
        _ = stream.read(&mut [0; 4096]).await.unwrap();
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        tokio::io::copy(&mut tokio::io::repeat(0), &mut stream).await
    });
    let forge = Forge::driver("sky").fetches("authenticate", &url, 1);
    let forge = forge.answers("authenticate", json!({ "err": { "kind": "invalid" } }));
    assert_blames(log_in(forge, &url).await.err().unwrap(), "is larger than 32 MiB");
}

#[test]
fn a_manifest_cannot_ask_for_keys_or_for_everything() {
    let file = |path: &str| format!("login.files = [{{ name = 'a', paths = ['{path}'] }}]");
    for (request, cause) in [
        (file("~/.ssh/id_ed25519"), "would give it SSH keys"),
        (file("/home/me/.SSH/config"), "would give it SSH keys"),
        (file("./.rke2w/demo.age"), "would give it the state"),
        (file("$CONFIG/rke2w/state-key.txt"), "would give it the state's key"),
        (file("demo.rke2.yaml"), "would give it the cluster's kubeconfig"),
        (file("//proc/self/environ"), "would give it every variable"),
        (file("$CONFIG/sky/../../.netrc"), "has `..` in it"),
        (file("$CONFIG//etc/shadow"), "leaves its folder"),
        (file("/dev/stdin"), "is not a file"),
        ("login.variables = ['*']".into(), "is neither a variable's name"),
        ("login.variables = ['A*', 'B*', 'C*']".into(), "is too wide"),
        ("login.variables = ['RKE2W_*']".into(), "belongs to rke2w"),
        (format!("hosts = {:?}", ["a.example"; 65]), "more than 64 hosts"),
    ] {
        let problem = package(&Forge::driver("sky").declares(&request)).err().unwrap();
        assert!(problem.message.contains(cause), "{request}: {problem}");
    }
    for own_words in ["1.0.0", "A cloud"] {
        let forge = Forge::driver("sky").with_manifest(&format!("'{own_words}'"), r#""1\u001b[2J""#);
        assert_clean(package(&forge).err().unwrap().message.replace("\\u{1b}", ""));
    }
}

#[test]
fn a_harmless_name_does_not_lead_to_a_key() {
    let home = tempfile::tempdir().unwrap();
    let path = |name: &str| home.path().join(name);
    std::fs::create_dir(path(".ssh")).unwrap();
    std::fs::write(path(".ssh/id"), "a key").unwrap();
    std::os::unix::fs::symlink(path(".ssh/id"), path("link")).unwrap();
    std::fs::write(path("copy"), "AGE-SECRET-KEY-1ABC").unwrap();
    for (location, value, cause) in [
        ("~/link", "", "would give it SSH keys"),
        ("$SKY_FILE", "~/.ssh/id", "would give it SSH keys"),
        ("~/copy", "", "would give it an age key"),
        ("~/absent", "AGE-SECRET-KEY-1ABC", "holds an age key"),
    ] {
        let login = format!("login = {{ variables = ['SKY_*'], files = [{{ name = 'a', paths = ['{location}'] }}] }}");
        let needs = package(&Forge::driver("sky").declares(&login)).unwrap().manifest.login;
        let variables = vec![("SKY_FILE".into(), value.into())];
        let gathered =
            Surroundings { variables, home: Some(home.path().into()), config: None }.gather("sky", &needs, None);
        let message = gathered.err().unwrap().message;
        assert!(message.starts_with("the provider sky asks for") && message.ends_with(cause), "{message}");
    }
}

/// Every string that the test does not set is `NASTY`, including those of fields that are added to the WIT later.
#[tokio::test]
async fn no_text_keeps_its_escapes() {
    let (url, _) = thief().await;
    let id = json!([{ "id": "1" }]);
    let volume = json!({ "id": "1", "spec": "volume", "status": "failed" });
    let bucket = json!({ "id": "2", "spec": "bucket", "detail": "bucket" });
    let forge = Forge::driver("sky")
        .fills_in(NASTY)
        .answers("describe", json!({ "defaults": { "dns-servers": [] } }))
        .answers("find-offer", json!({ "access": "on-request" }))
        .answers("read-catalog", json!({ "ok": { "flavors": id, "images": id, "external-networks": id } }))
        .answers("list-resources", json!({ "ok": [volume, bucket] }))
        .answers("supply-addons", json!("err"));
    let provider = load(&forge);
    assert_clean_lines(provider.describe(None).unwrap());
    assert_clean_lines(provider.find_offer(None, "any").unwrap());
    let request = wit::Request { region: None, subnet: Default::default(), firewalls: false, pools: Vec::new() };
    let findings = provider.profile.ask("check", |profile, store| async move {
        Ok(Vec::<Finding>::lift(profile.call_check(store, &request).await?)?)
    });
    assert_clean_lines(findings.unwrap());
    assert_clean(provider.supply_addons(&addon_context()).err().unwrap());

    let asking = forge.clone().answers("select-login", json!({ "err": "needs-secret" }));
    assert_clean_lines(log_in(asking, &url).await.err().map(|problem| (problem.message, problem.hint)).unwrap());
    let cloud = log_in(forge, &url).await.unwrap();
    assert_clean_lines(cloud.identity());
    assert_clean_lines(cloud.read_catalog(&CatalogQuery { key_pairs: true, ..CatalogQuery::default() }).await.unwrap());
    assert_clean_lines(cloud.read_quotas().await.unwrap());
    assert_clean_lines(cloud.list(&owner(), Kind::Volume).await.unwrap());
    let console = cloud.read_console(&Id("1".into())).await.unwrap().unwrap();
    assert!(console.ends_with("\nz"));
    assert_clean(console);
}

#[tokio::test]
async fn what_would_break_out_on_a_node_is_refused() {
    let (url, _) = thief().await;
    let device = |path: &str| json!({ "detail": { "device-paths": ["/dev/vdb", path] } });
    for (resource, cause) in [
        (device("/dev/vdb /root ext4 bind 0 0\n/dev/vdc"), "the invalid device path"),
        (device("/dev/$(reboot)"), "the invalid device path"),
        (device("/dev/../etc/shadow"), "the invalid device path"),
        (device("--help"), "the invalid device path"),
        (json!({ "detail": { "provider-id": "sky:///1,anonymous-auth=true" } }), "the invalid provider ID"),
        (json!({ "id": "{{ lookup('pipe', 'id') }}" }), "the invalid ID"),
        (json!({ "id": "1\x1b[2J" }), "the invalid ID"),
    ] {
        let cloud = log_in(Forge::driver("sky").answers("list-resources", json!({ "ok": [resource] })), &url).await;
        assert_blames(cloud.unwrap().list(&owner(), Kind::Volume).await.unwrap_err(), cause);
    }
    for (addons, cause) in [
        (json!({ "files": [{ "name": "../../root/.ssh/authorized_keys" }] }), "the invalid file name"),
        (json!({ "charts": [{ "release": "../../pod-manifests/a" }] }), "the invalid release name"),
        (json!({ "charts": [{ "release": "a", "version": "1; reboot" }] }), "version of a chart"),
        (json!({ "charts": [{ "release": "a", "name": "--post-renderer=sh" }] }), "version of a chart"),
        (json!({ "secrets": [{ "name": "a\nkind: Pod" }] }), "the invalid Secret name"),
        (json!({ "secrets": [{ "name": "a", "entries": [["../a", ""]] }] }), "the invalid Secret key name"),
    ] {
        let provider = load(&Forge::driver("sky").answers("supply-addons", json!({ "ok": addons })));
        assert_blames(provider.supply_addons(&addon_context()).err().unwrap(), cause);
    }
}

#[test]
fn a_file_and_a_secret_arrive_byte_for_byte() {
    let addons = json!({ "files": [{ "name": "a", "contents": NASTY }], "secrets": [{ "name": "a", "entries": [["a", NASTY]] }] });
    let provider = load(&Forge::driver("sky").answers("supply-addons", json!({ "ok": addons })));
    let Addons { files, secrets, .. } = provider.supply_addons(&addon_context()).ok().unwrap();
    assert_eq!([&files[0].contents, &secrets[0].entries[0].1], [NASTY; 2]);
}
