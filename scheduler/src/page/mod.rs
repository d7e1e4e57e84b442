//! The status page: files that are built into the scheduler, and the one answer that they draw.
//!
//! The files say nothing about the pool, so they need no token. The [`overview`] is made of admin
//! commands run with the caller's token, so the page shows no more than `telewarp status` would.

mod overview;

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::get;

use crate::Console;

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// Each file's path, media type and text. Links between them are relative, so that a proxy can
/// serve the page under any prefix.
#[rustfmt::skip]
const FILES: [(&str, &str, &str); 8] = [
    ("/", "text/html; charset=utf-8", include_str!("assets/index.html")),
    ("/page/style.css", "text/css; charset=utf-8", include_str!("assets/style.css")),
    ("/page/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("/page/app.js", SCRIPT, include_str!("assets/app.js")),
    ("/page/dom.js", SCRIPT, include_str!("assets/dom.js")),
    ("/page/format.js", SCRIPT, include_str!("assets/format.js")),
    ("/page/plots.js", SCRIPT, include_str!("assets/plots.js")),
    ("/page/views.js", SCRIPT, include_str!("assets/views.js")),
];

/// Nothing from elsewhere, nothing inline, no frames, and no string that becomes markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// The page's routes.
pub fn routes(console: Console) -> Router {
    let mut router = Router::new().route("/api/overview", get(overview::answer));
    for (path, media_type, text) in FILES {
        let file = ([(header::CONTENT_TYPE, media_type)], text);
        router = router.route(path, get(async move || file));
    }
    router.layer(map_response(guarded)).with_state(console)
}

async fn guarded(mut response: Response) -> Response {
    let guards = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    let guards = guards.map(|(name, value)| (name, HeaderValue::from_static(value)));
    response.headers_mut().extend(guards);
    response
}
