//! The HTTP port of every role: probes, status and metrics. It serves no rows and needs no login, with or without TLS.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use prometheus::TextEncoder;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::accept::accept_sockets;
use crate::limits::{LOGIN_TIME, MAX_HTTP_CONNECTIONS};
use crate::{Node, Transport};

pub async fn serve_http(node: Arc<Node>) -> Result<()> {
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/status", get(async |State(node): State<Arc<Node>>| Json(node.report())))
        .route("/metrics", get(metrics))
        .with_state(node.clone());
    let places = Arc::new(Semaphore::new(MAX_HTTP_CONNECTIONS));
    let session = |socket, _| {
        let (settings, service) = (node.settings(), TowerToHyperService::new(routes.clone()));
        let place = places.clone().try_acquire_owned();
        async move {
            let _place = place.ok().with_context(|| format!("{MAX_HTTP_CONNECTIONS} HTTP connections are open"))?;
            let Ok(transport) = timeout(LOGIN_TIME, Transport::accept(socket, &settings)).await else { return Ok(()) };
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(LOGIN_TIME);
            // An idle or abandoned connection ends in an error too.
            _ = http.serve_connection(TokioIo::new(transport?.io), service).await;
            Ok(())
        }
    };
    accept_sockets(&node, node.settings().process.http_port, session).await
}

async fn readiness(State(node): State<Arc<Node>>) -> (StatusCode, String) {
    match node.report().waiting_for {
        None => (StatusCode::OK, "ready\n".into()),
        Some(need) => (StatusCode::SERVICE_UNAVAILABLE, format!("waiting for {need}\n")),
    }
}

async fn metrics(State(node): State<Arc<Node>>) -> Result<String, StatusCode> {
    TextEncoder::new().encode_to_string(&node.metrics.gather()).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}
