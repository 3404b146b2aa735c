//! The operator's port for probes and metrics, within the same limits as a role's.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tracing::warn;

const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD_BYTES: usize = 64 << 10;
const HEAD_TIME: Duration = Duration::from_secs(10);

pub async fn serve(listener: TcpListener, routes: Router) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let (socket, from) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let Ok(place) = places.clone().try_acquire_owned() else {
            warn!("refused {from}: {MAX_CONNECTIONS} HTTP connections are open");
            continue;
        };
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(MAX_HEAD_BYTES);
        let served = http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes.clone()));
        tokio::spawn(async move {
            if served.await.is_err_and(|error| error.is_parse_too_large()) {
                warn!("refused {from}: its headers are too many, or over {MAX_HEAD_BYTES} bytes");
            }
            drop(place);
        });
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpStream;

    use super::*;

    #[tokio::test]
    async fn it_answers_and_refuses_a_long_head_or_a_crowd() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(serve(listener, Router::new().route("/", axum::routing::get(async || "ok"))));
        let ask = move |request: &[u8]| {
            let (mut socket, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
            _ = socket.write_all(request).and_then(|()| socket.read_to_string(&mut answer));
            answer
        };
        let client = move || {
            assert!(ask(b"GET / HTTP/1.0\r\n\r\n").ends_with("ok"));
            let long = [&b"GET / HTTP/1.1\r\nlong: "[..], &[b'x'; MAX_HEAD_BYTES]].concat();
            assert!(ask(&long[..MAX_HEAD_BYTES]).starts_with("HTTP/1.1 431"));
            let _crowd = Vec::from_iter((0..MAX_CONNECTIONS).map(|_| TcpStream::connect(address).unwrap()));
            assert_eq!(ask(b"GET / HTTP/1.0\r\n\r\n"), "");
        };
        tokio::task::spawn_blocking(client).await.unwrap();
    }
}
