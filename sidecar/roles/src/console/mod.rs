//! The web console on a gateway's HTTP port.
//!
//! The page is plain files in `assets`, which hold no data and so need no login. It polls `state`, and judges from a
//! run of those what is wrong. Its query box is a client like any other, whose results come as a `grid`.

mod files;
mod grid;
mod query;
mod rejections;
mod state;

use std::sync::Arc;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Router};
use tickstack_server::{Node, Visitor};

use self::state::Lookout;
use crate::gateway::Queue;
use crate::http_call::Serve;

/// With trusted types required and none allowed, the browser refuses to take any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

/// A refused login has no `WWW-Authenticate`, which would put the browser's own prompt over the page's.
pub fn routes(node: &Arc<Node>, queue: &Arc<Queue>, serve: Serve) -> Router {
    let lookout = Arc::new(Lookout::new(node, queue));
    let state = move |Extension(visitor): Extension<Visitor>, headers: HeaderMap| async move {
        lookout.answer(&visitor, &headers).await
    };
    let query = move |Extension(visitor): Extension<Visitor>, headers: HeaderMap, body: Body| async move {
        query::answer(&serve, &visitor, &headers, body).await
    };
    files::routes()
        .route("/console/state", get(state))
        .route("/console/query", post(query))
        .route_layer(map_response(protect))
}

async fn protect(mut response: Response) -> Response {
    for (name, value) in [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
