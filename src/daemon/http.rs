//! The HTTP server of `metrics_listen`: `/metrics` and `/ready`.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use bloom_blocklist_core::exposition::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::metrics;
use super::zones::Zones;

/// When one more connects, the oldest is closed. So idle connections cannot keep a probe out.
const MAX_CONNECTIONS: usize = 128;
/// A connection has one request, and this long to send it and read the answer.
const CONNECTION_TIME: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 32 << 10;
const BIND_INTERVAL: Duration = Duration::from_secs(1);
/// The pause after `accept` has failed, as it does when descriptors run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Starts the server on a thread of its own. If the address cannot be had yet, as early in a boot,
/// that thread keeps trying.
pub(super) fn spawn(address: SocketAddr, zones: Arc<Zones>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .enable_time()
        .build()?;
    let router = Router::new()
        .route("/metrics", get(show_metrics))
        .route("/ready", get(show_readiness))
        .fallback((StatusCode::NOT_FOUND, "there is only /metrics and /ready\n"))
        .with_state(zones);
    // The first try is made here, so that the port is open by the time the updater says it is ready.
    let first_try = runtime.block_on(TcpListener::bind(address));
    std::thread::Builder::new()
        .name("http".into())
        .spawn(move || {
            runtime.block_on(async {
                let listener = match first_try {
                    Ok(listener) => listener,
                    Err(error) => keep_binding(address, error).await,
                };
                accept(listener, router).await
            })
        })?;
    Ok(())
}

async fn keep_binding(address: SocketAddr, error: io::Error) -> TcpListener {
    log::error!("metrics_listen: cannot listen on {address}: {error}; trying again every second");
    loop {
        sleep(BIND_INTERVAL).await;
        if let Ok(listener) = TcpListener::bind(address).await {
            log::info!("metrics_listen: now listening on {address}");
            return listener;
        }
    }
}

async fn accept(listener: TcpListener, router: Router) {
    let mut connections: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        connections.push_back(tokio::spawn(serve(stream, router.clone())));
        // In a flood of connections, those that have sent a request must get their turn.
        tokio::task::yield_now().await;
    }
}

async fn serve(stream: TcpStream, router: Router) {
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    // Whatever goes wrong with a connection is its client's business.
    let _ = timeout(CONNECTION_TIME, connection).await;
}

async fn show_metrics(State(zones): State<Arc<Zones>>) -> impl IntoResponse {
    let page = metrics::render(&zones.status());
    ([(header::CONTENT_TYPE, CONTENT_TYPE)], page)
}

async fn show_readiness(State(zones): State<Arc<Zones>>) -> impl IntoResponse {
    let status = zones.status();
    let mut waits = String::new();
    for (name, zone) in &status.zones {
        for source in &zone.waiting_for {
            waits += &format!(
                "not ready: zone {name} waits for source {source} to be read to its end\n"
            );
        }
    }
    if status.zones.is_empty() {
        waits += "not ready: the updater is stopping\n";
    }
    if waits.is_empty() {
        (StatusCode::OK, "ready\n".to_owned())
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, waits)
    }
}
