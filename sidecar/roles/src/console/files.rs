//! The page's files, built into the binary.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

macro_rules! files {
    ($($name:literal)*) => { &[$((concat!("/console/", $name), include_str!(concat!("assets/", $name)))),*] };
}

const PAGE: &str = include_str!("assets/index.html");
const STYLES: &[(&str, &str)] = files!["base.css" "overview.css" "query.css"];
const IMAGES: &[(&str, &str)] = files!["icon.svg"];
const SCRIPTS: &[(&str, &str)] = files![
    "activity.js" "api.js" "chart.js" "dom.js" "findings.js" "format.js" "grid.js" "main.js" "picture.js" "query.js"
    "series.js" "shards.js" "summary.js"
];

pub fn routes() -> Router {
    let kinds = [
        ("text/html; charset=utf-8", &[("/", PAGE)][..]),
        ("text/css; charset=utf-8", STYLES),
        ("image/svg+xml", IMAGES),
        ("text/javascript; charset=utf-8", SCRIPTS),
    ];
    let mut routes = Router::new();
    for (kind, files) in kinds {
        for &(path, text) in files {
            routes = routes.route(path, get(move || async move { ([(CONTENT_TYPE, kind)], text) }));
        }
    }
    routes
}
