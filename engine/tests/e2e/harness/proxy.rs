//! An HTTP proxy on loopback. It tunnels to one address at most, and refuses the rest.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

pub struct Proxy {
    address: SocketAddr,
    log: Arc<Mutex<Log>>,
}

#[derive(Default)]
struct Log {
    destination: Option<SocketAddr>,
    tunnels: usize,
    refused: Vec<String>,
    is_closed: bool,
}

impl Proxy {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), log: Arc::default() };
        let log = Arc::clone(&proxy.log);
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !log.lock().unwrap().is_closed) {
                let log = Arc::clone(&log);
                thread::spawn(move || serve(&client, &log));
            }
        });
        proxy
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn admit(&self, url: &str) {
        self.log.lock().unwrap().destination = Some(url.trim_start_matches("https://").parse().unwrap());
    }

    pub fn tunnels(&self) -> usize {
        self.log.lock().unwrap().tunnels
    }

    /// The first line of each request.
    pub fn refused(&self) -> Vec<String> {
        self.log.lock().unwrap().refused.clone()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.log.lock().unwrap().is_closed = true;
        // Wakes the thread that waits for clients.
        drop(TcpStream::connect(self.address));
    }
}

fn serve(mut client: &TcpStream, log: &Mutex<Log>) -> io::Result<()> {
    let head: Vec<_> =
        BufReader::new(client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let Some(request) = head.first() else { return Ok(()) };
    let destination = log.lock().unwrap().destination.filter(|to| request.starts_with(&format!("CONNECT {to} ")));
    let Some(destination) = destination else {
        log.lock().unwrap().refused.push(request.clone());
        return client.write_all(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n");
    };
    log.lock().unwrap().tunnels += 1;
    let server = &TcpStream::connect(destination)?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    let relay =
        |mut from: &TcpStream, mut to: &TcpStream| io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Write));
    thread::scope(|scope| {
        scope.spawn(|| relay(client, server));
        relay(server, client)
    })
}
