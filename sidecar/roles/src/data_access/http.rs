//! `.kxi.getData` as JSON over HTTP.

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Router};
use serde_json::Value as Json;
use tickstack_kdb::{Atom, Value};
use tickstack_q::Budget;
use tickstack_q::display::json;
use tickstack_q::kernel::list;
use tickstack_q::kernel::num::{boolean, float};
use tickstack_server::{Rejection, Visitor};

use super::arguments::INVALID;
use super::insights_call::{API, FAILED, OK, TIMED_OUT, header};
use crate::http_call::{Bounded, HttpCall, JSON, Reply, Serve};

pub fn routes(serve: Serve) -> Router {
    let handle = post(move |Extension(visitor): Extension<Visitor>, headers: HeaderMap, body: Body| async move {
        let (status, body) = answer(&serve, &visitor, &headers, body).await.unwrap_or_else(refusal);
        respond(status, body)
    });
    Router::new().route("/data", handle.clone()).route("/kxi/getData", handle)
}

async fn answer(
    serve: &Serve,
    visitor: &Visitor,
    headers: &HeaderMap,
    body: Body,
) -> Result<(StatusCode, Vec<u8>), Rejection> {
    let (mut client, request) = HttpCall::begin(serve, visitor, headers, body, call).await?;
    let reply = client.ask(&request).await?;
    client.write(move |budget| to_json(&reply, budget)).await?
}

/// The message that a q client would send.
fn call(body: &[u8]) -> Result<Value, String> {
    let body = serde_json::from_slice(body).map_err(|error| format!("the body is not JSON: {error}"))?;
    let Json::Object(mut arguments) = body else { return Err("the body must be a JSON object".into()) };
    let mut opts = match arguments.shift_remove("opts") {
        Some(Json::Object(opts)) => opts,
        None | Some(Json::Null) => Default::default(),
        Some(_) => return Err("opts must be an object".into()),
    };
    opts.insert("cast".into(), true.into());
    Ok(Value::list([Value::symbol(API), from_json(&arguments.into())?, Value::symbol(""), from_json(&opts.into())?]))
}

/// Unlike `.j.k`, it keeps every digit of a whole number.
fn from_json(json: &Json) -> Result<Value, String> {
    Ok(match json {
        Json::Null => Value::NULL,
        Json::Bool(flag) => boolean(*flag),
        Json::Number(number) => number.as_i64().map(Value::long).unwrap_or(float(number.as_f64().unwrap_or(f64::NAN))),
        Json::String(text) if text.contains('\0') => return Err("q's text cannot hold a NUL".into()),
        Json::String(text) => Value::string(text),
        Json::Array(items) => Value::list(items.iter().map(from_json).collect::<Result<Vec<_>, _>>()?),
        Json::Object(fields) => {
            let keys = fields.keys().map(|key| from_json(&key.as_str().into()).map(|_| key));
            let values = fields.values().map(from_json).collect::<Result<Vec<_>, _>>()?;
            Value::dict(Value::symbols(keys.collect::<Result<Vec<_>, _>>()?), Value::list(values))
                .map_err(|it| it.to_string())?
        }
    })
}

fn to_json(reply: &Reply, budget: Budget) -> Result<(StatusCode, Vec<u8>), Rejection> {
    let failed = |reason: String| (status_of(&reason), reason);
    let pair = reply.value().map_err(failed)?;
    let (header, payload) = (list::item(&pair, 0), list::item(&pair, 1));
    let status = match (list::item(&header, 0), list::item(&header, 2).as_text()) {
        (Value::Atom(Atom::Short(OK)), _) => StatusCode::OK,
        (_, reason) => status_of(&String::from_utf8_lossy(reason.unwrap_or_default())),
    };
    let mut out = Bounded::new("JSON", budget.limits().result_bytes, budget);
    json::write(&mut out, &envelope(header, payload)).map_err(|error| failed(error.to_string()))?;
    Ok((status, out.bytes))
}

fn envelope(header: Value, payload: Value) -> Value {
    Value::dict(Value::symbols(["header", "payload"]), Value::list([header, payload])).expect("there are two of each")
}

/// By the word that the error starts with.
fn status_of(reason: &str) -> StatusCode {
    match reason.split(':').next().unwrap_or_default() {
        INVALID => StatusCode::BAD_REQUEST,
        "access" => StatusCode::FORBIDDEN,
        "limit" if reason.contains("queue is full") => StatusCode::TOO_MANY_REQUESTS,
        "limit" | "wsfull" | "stack" | "type" | "length" | "rank" | "domain" | "nyi" => {
            StatusCode::UNPROCESSABLE_ENTITY
        }
        "stop" => StatusCode::GATEWAY_TIMEOUT,
        "internal" | "unreadable" => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    }
}

fn refusal((status, reason): Rejection) -> (StatusCode, Vec<u8>) {
    let (code, mut body) = (if status == StatusCode::GATEWAY_TIMEOUT { TIMED_OUT } else { FAILED }, Vec::new());
    json::write(&mut body, &envelope(header(code, reason, &[]), list::empty())).expect("memory takes every write");
    (status, body)
}

fn respond(status: StatusCode, body: Vec<u8>) -> Response {
    let mut response = (status, [(CONTENT_TYPE, JSON), (CACHE_CONTROL, "no-store")], body).into_response();
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"tickstack\""));
    }
    response
}
