//! Prometheus metrics, and the little HTTP that a scraper needs.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

/// How many scrapes may be under way, and for how long.
const SCRAPES: (usize, Duration) = (16, Duration::from_secs(5));

#[derive(Debug, Default)]
pub struct Metric(AtomicU64);

impl Metric {
    pub fn add(&self, more: u64) {
        self.0.fetch_add(more, Relaxed);
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }
}

macro_rules! metrics {
    ($($kind:ident $name:ident $help:literal,)*) => {
        #[derive(Debug, Default)]
        pub struct Metrics {
            $(pub $name: Metric,)*
        }

        impl Metrics {
            /// The text exposition format.
            pub fn render(&self) -> String {
                let mut text = String::new();
                for (kind, name, help, Metric(value)) in [$((stringify!($kind), stringify!($name), $help, &self.$name)),*] {
                    let name = format!("hushsum_{name}{}", if kind == "counter" { "_total" } else { "" });
                    _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}\n{name} {}", value.load(Relaxed));
                }
                text
            }
        }
    };
}

metrics! {
    counter aggregations "Aggregations that ended with a result.",
    counter failures "Aggregations that ended with an error.",
    counter left_out "Parties left out of results.",
    counter sent_bytes "Bytes of messages sent.",
    counter received_bytes "Bytes of messages received.",
    counter broken_connections "Connections that broke during an aggregation.",
    counter refused_connections "Callers that did not prove a member's key.",
    gauge connections "Open connections to sites of the federation.",
    gauge progress_percent "How far the current aggregation has come.",
}

pub async fn serve(listener: TcpListener, render: impl Fn() -> String + Send + Sync + 'static) {
    let (places, render) = (Arc::new(Semaphore::new(SCRAPES.0)), Arc::new(render));
    while let Ok(place) = places.clone().acquire_owned().await {
        let ((socket, _), render) = (crate::link::accept(&listener).await, render.clone());
        tokio::spawn(async move {
            _ = tokio::time::timeout(SCRAPES.1, answer(socket, &*render)).await;
            drop(place);
        });
    }
}

async fn answer(mut socket: TcpStream, render: &impl Fn() -> String) -> std::io::Result<()> {
    let mut lines = BufReader::new((&mut socket).take(1 << 14)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    let (status, body) = match request.split([' ', '?']).take(2).eq(["GET", "/metrics"]) {
        true => ("200 OK", render()),
        false => ("404 Not Found", "See /metrics.\n".into()),
    };
    let headers = format!("Content-Type: text/plain; version=0.0.4\r\nContent-Length: {}", body.len());
    socket
        .write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\nConnection: close\r\n\r\n{body}").as_bytes())
        .await
}
