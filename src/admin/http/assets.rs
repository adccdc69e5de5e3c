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
    "styles/chart.css",
    "styles/controls.css",
    "styles/data.css",
    "styles/grid.css",
    "styles/layout.css",
    "styles/theme.css",
    "main.js",
    "api.js",
    "live.js",
    "lib/dom.js",
    "lib/draft.js",
    "lib/format.js",
    "lib/metrics.js",
    "lib/wording.js",
    "parts/chart.js",
    "parts/choice.js",
    "parts/controls.js",
    "parts/dialog.js",
    "parts/figures.js",
    "parts/fixes.js",
    "parts/maintenance.js",
    "parts/notices.js",
    "parts/picker.js",
    "parts/preview.js",
    "parts/problems.js",
    "parts/selection.js",
    "parts/servers.js",
    "parts/set-options.js",
    "parts/summary.js",
    "parts/sync-switch.js",
    "parts/table-actions.js",
    "parts/table-details.js",
    "parts/table-options.js",
    "parts/table-progress.js",
    "parts/waits.js",
    "parts/wizard.js",
    "pages/add-tables.js",
    "pages/create-set.js",
    "pages/login.js",
    "pages/objects.js",
    "pages/overview.js",
    "pages/sets.js",
    "pages/tables.js",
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
