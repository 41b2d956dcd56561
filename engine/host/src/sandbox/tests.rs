use wasmtime::component::TypedFunc;

use super::*;
use crate::gate::tests::{gate, request, serve};

type Run = TypedFunc<(), (u32,)>;

fn manifest(rest: &str) -> Manifest {
    toml::from_str(&format!("name = 'sky'\nversion = '1.0.0'\ndescription = ''\n{rest}")).unwrap()
}

/// A component with one function that has this body.
fn part(body: &str) -> Part<Run> {
    let component = wat::parse_str(format!(
        r#"(component
            (core module $m (memory 1) (global $n (mut i32) (i32.const 0)) (func (export "run") (result i32) {body}))
            (core instance $i (instantiate $m))
            (func (export "run") (result u32) (canon lift (core func $i "run"))))"#
    ));
    let compiled = Compiled::new(&component.unwrap(), &manifest(""), true).unwrap();
    Part::new(compiled, PROFILE_ANSWER_BYTES, |store, instance| instance.get_typed_func(store, "run"))
}

async fn run(function: Run, store: Store<Host>) -> Result<u32, Fault> {
    Ok(function.call_async(store, ()).await?.0)
}

const ENDLESS: &str = "(loop $again (br $again)) (i32.const 0)";

#[test]
fn a_call_remembers_nothing_of_the_last() {
    let counter = part("(global.set $n (i32.add (global.get $n) (i32.const 1))) (global.get $n)");
    assert_eq!([counter.ask("run", run), counter.ask("run", run)], [Ok(1), Ok(1)]);
}

#[test]
fn memory_is_capped() {
    assert_eq!(part("(memory.grow (i32.const 4095))").ask("run", run), Ok(1));
    let problem = part("(memory.grow (i32.const 4096))").ask("run", run).unwrap_err();
    assert!(problem.message.starts_with("the provider sky 1.0.0 failed in `run`: "), "{problem}");
    assert!(problem.message.contains("growing memory"), "{problem}");
}

#[test]
fn the_ticker_ends_an_endless_offline_call() {
    let outcome = part(ENDLESS).ask("run", |function, mut store| {
        store.data_mut().busy_ticks = BUSY_TICKS;
        run(function, store)
    });
    assert_eq!(
        outcome.unwrap_err().message,
        "the provider sky 1.0.0 failed in `run`: it computed for more than 10 seconds"
    );
}

#[tokio::test(start_paused = true)]
async fn the_deadline_ends_an_endless_online_call() {
    let (endless, line) = (part(ENDLESS), Line::new(Arc::new(gate("http://127.0.0.1", &[]))));
    let (outcome, ()) = tokio::join!(endless.call(line, run), tokio::time::advance(ONLINE_DEADLINE));
    assert!(matches!(outcome, Err(Fault::Deadline)));
}

#[test]
fn imports_are_refused_unless_offered() {
    let importing = |interface: &str| {
        wat::parse_str(format!(r#"(component (import "{interface}" (instance (export "now" (func (result u64))))))"#))
            .unwrap()
    };
    let host = importing("rke2w:provider/host@0.1.0");
    assert!(Compiled::new(&host, &manifest(""), true).is_ok());
    assert!(Compiled::new(&host, &manifest("driver = 'openstack'"), true).is_err());
    let problem = Compiled::new(&importing("wasi:clocks/monotonic-clock@0.2.0"), &manifest(""), true).err().unwrap();
    assert!(problem.message.contains("wasi:clocks"), "{problem}");
}

#[tokio::test]
async fn an_offline_call_has_no_network_and_no_clock() {
    use wit::Host as _;
    let url = serve(axum::Router::new()).await;
    let mut host = part("(i32.const 0)").store(None).into_data();
    assert!(matches!(host.send(request("GET", &url)).await, Err(wit::HttpError::Denied(_))));
    assert_eq!(host.now(), 0);
}

#[tokio::test]
async fn requests_are_counted() {
    use wit::Host as _;
    let url = serve(axum::Router::new()).await;
    let mut host = part("(i32.const 0)").store(Some(Line::new(Arc::new(gate(&url, &[]))))).into_data();
    host.requests = REQUESTS_PER_CALL - 1;
    assert!(host.send(request("GET", &url)).await.is_ok());
    assert!(matches!(host.send(request("GET", &url)).await, Err(wit::HttpError::Denied(_))));
}

#[tokio::test]
async fn a_line_knows_what_may_have_happened() {
    let url = serve(axum::Router::new().route("/made", axum::routing::any(async || "ok"))).await;
    let line = Line::new(Arc::new(gate(&url, &[])));
    for (method, url, sent, changed) in [
        ("POST", url.replace("127.0.0.1", "localhost"), false, false),
        ("GET", format!("{url}/made"), true, false),
        ("POST", format!("{url}/refused"), true, false),
        ("POST", format!("{url}/made"), true, true),
    ] {
        let _ = line.send(request(method, &url)).await;
        assert_eq!((line.sent(), line.changed()), (sent, changed), "{method} {url}");
    }
}
