//! The dashboard's files, built into the program.

use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};

macro_rules! embed {
    ($($path:literal,)*) => {
        &[$(($path, include_str!(concat!("../dashboard/", $path)))),*]
    };
}

const FILES: &[(&str, &str)] = embed![
    "index.html",
    "icon.svg",
    "styles/theme.css",
    "styles/layout.css",
    "styles/controls.css",
    "styles/data.css",
    "styles/chart.css",
    "main.js",
    "api.js",
    "live.js",
    "lib/dom.js",
    "lib/format.js",
    "lib/metrics.js",
    "parts/chart.js",
    "parts/controls.js",
    "parts/dialog.js",
    "parts/notices.js",
    "parts/picker.js",
    "parts/selection.js",
    "parts/table-actions.js",
    "parts/table-details.js",
    "parts/sync-switch.js",
    "parts/wizard.js",
    "pages/login.js",
    "pages/overview.js",
    "pages/tables.js",
    "pages/add-tables.js",
    "pages/sets.js",
    "pages/create-set.js",
];

pub async fn serve(uri: Uri) -> Response {
    let path = uri.path().strip_prefix('/').filter(|path| !path.is_empty()).unwrap_or("index.html");
    let Some((_, content)) = FILES.iter().find(|(name, _)| *name == path) else {
        let paths = "Freshgate serves /, /api/v1/…, /metrics, /healthz and /readyz.\n";
        return (StatusCode::NOT_FOUND, paths).into_response();
    };
    let kind = match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    ([(header::CONTENT_TYPE, kind)], *content).into_response()
}
