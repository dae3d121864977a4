//! Answers `GET /metrics` for Prometheus, with one request on each connection.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::encoding::prometheus_text;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::listener::accept;
use super::shared::Shared;

/// How many scrapes may be under way, for how long, and the longest request.
const MAX_SCRAPES: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REQUEST: u64 = 1 << 14;

pub async fn serve(shared: Arc<Shared>, listener: TcpListener) {
    let places = Arc::new(Semaphore::new(MAX_SCRAPES));
    while let Ok(place) = places.clone().acquire_owned().await {
        let ((socket, _), shared) = (accept(&listener).await, shared.clone());
        tokio::spawn(async move {
            _ = tokio::time::timeout(TIMEOUT, respond(&shared, socket)).await;
            drop(place);
        });
    }
}

async fn respond(shared: &Shared, mut socket: TcpStream) -> io::Result<()> {
    let (status, body) = if asks_for_metrics(&mut socket).await? {
        shared.metrics.connections.set(shared.with(|state| state.endpoint.open_connections()) as i64);
        ("200 OK", shared.metrics.encode())
    } else {
        ("404 Not Found", "See /metrics.\n".into())
    };
    let headers =
        format!("Content-Type: {}\r\nContent-Length: {}", prometheus_text::CONTENT_TYPE, body.len());
    socket
        .write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\nConnection: close\r\n\r\n{body}").as_bytes())
        .await
}

async fn asks_for_metrics(socket: &mut TcpStream) -> io::Result<bool> {
    let (mut input, mut bytes) = (socket.take(MAX_REQUEST), Vec::new());
    while input.read_buf(&mut bytes).await? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(&bytes).map_err(io::Error::other)?.is_complete() {
            let path = request.path.and_then(|target| target.split('?').next());
            return Ok((request.method, path) == (Some("GET"), Some("/metrics")));
        }
    }
    Ok(false)
}
