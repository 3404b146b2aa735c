//! The HTTP port of every role: probes, status and metrics.

use std::sync::Arc;

use anyhow::Result;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use prometheus::TextEncoder;

use crate::{Node, listen};

pub async fn serve_http(node: Arc<Node>) -> Result<()> {
    let listener = listen(&node, node.settings().process.http_port)?;
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/status", get(async |State(node): State<Arc<Node>>| Json(node.report())))
        .route("/metrics", get(metrics));
    Ok(axum::serve(listener, routes.with_state(node)).await?)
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
