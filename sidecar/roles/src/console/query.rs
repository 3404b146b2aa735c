//! The query box's requests. A query that fails is an answer like any other, with an `error`.

use std::io::Write;

use axum::Json;
use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use tickstack_kdb::Value;
use tickstack_q::Budget;
use tickstack_q::display::{csv, json, plain};
use tickstack_q::kernel::list;
use tickstack_server::{Rejection, Visitor};

use super::grid::{self, Shown};
use crate::gateway::PARTIAL;
use crate::http_call::{Bounded, HttpCall, Serve};

/// Beyond this, a download runs the query again.
const MAX_ATTACHED_CSV_BYTES: usize = 4 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Asked {
    q: String,
    /// The whole result, as a file.
    #[serde(default)]
    csv: bool,
    #[serde(default)]
    partial: bool,
}

pub async fn answer(serve: &Serve, visitor: &Visitor, headers: &HeaderMap, body: Body) -> Result<Response, Rejection> {
    let read = |body: &[u8]| serde_json::from_slice::<Asked>(body).map_err(|error| format!("the body: {error}"));
    let (mut client, asked) = HttpCall::begin(serve, visitor, headers, body, read).await?;
    let text = Value::string(&asked.q);
    let reply = client.ask(&if asked.partial { Value::list([Value::symbol(PARTIAL), text]) } else { text }).await?;
    if let Some(error) = reply.error() {
        // A query that was stopped has no place of fault, and to ask would be to queue again.
        let was_stopped = error.starts_with("stop") || error.starts_with("limit");
        let at = if was_stopped || asked.partial { None } else { place_of_fault(&mut client, &asked.q).await };
        return Ok(Json(serde_json::json!({"error": error, "at": at})).into_response());
    }
    let write = move |budget| match (reply.value()?, asked) {
        (value, Asked { csv: true, partial: false, .. }) => as_file(&value, budget),
        (_, Asked { csv: true, .. }) => Err("a file cannot say what a partial answer lacks".into()),
        (Value::Dict(both), Asked { partial: true, .. }) => {
            as_grid(&list::item(both.values(), 0), &list::item(both.values(), 1), budget)
        }
        (value, _) => as_grid(&value, &list::empty(), budget),
    };
    client.write(write).await?.map_err(|reason| (StatusCode::UNPROCESSABLE_ENTITY, reason))
}

/// As an index into a JavaScript string.
async fn place_of_fault(client: &mut HttpCall, query: &str) -> Option<usize> {
    let bytes = client.ask(&Value::string(".ts.errorAt")).await.ok()?.value().ok()?.as_atom()?.as_integer()?;
    Some(query.get(..bytes.try_into().ok()?)?.encode_utf16().count())
}

fn to_csv(value: &Value, limit: usize, budget: Budget) -> Result<Vec<u8>, String> {
    let mut out = Bounded::new("CSV", limit, budget);
    csv::write(&mut out, value, csv::disarm).and_then(|()| out.flush()).map_err(|error| error.to_string())?;
    Ok(out.bytes)
}

fn as_file(value: &Value, budget: Budget) -> Result<Response, String> {
    let file = to_csv(value, budget.limits().result_bytes, budget)?;
    Ok(([(CONTENT_TYPE, "text/csv; charset=utf-8")], file).into_response())
}

/// The CSV comes with it where it can, so that a download holds the very rows that are on the screen.
fn as_grid(value: &Value, missing: &Value, budget: Budget) -> Result<Response, String> {
    #[derive(serde::Serialize)]
    struct Answer {
        #[serde(flatten)]
        shown: Shown,
        csv: Option<String>,
        missing: serde_json::Value,
    }
    let missing = serde_json::from_str(&json::cell(missing)).map_err(|error| format!("internal: {error}"))?;
    let shown = grid::show(value);
    let csv = shown.has_every_row().then(|| to_csv(value, MAX_ATTACHED_CSV_BYTES, budget).ok()).flatten();
    Ok(Json(Answer { shown, csv: csv.map(|bytes| plain::text(&bytes)), missing }).into_response())
}
