//! `GET /api/overview?seconds=N`: all that the page draws, as far as the bearer's token may see it.

use std::net::SocketAddr;
use std::time::UNIX_EPOCH;

use axum::Json;
use axum::extract::{ConnectInfo, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use telewarp_observe::http::bearer;
use telewarp_protocol::{Failure, FailureKind};

use crate::Console;
use crate::admin::{Command, History, Series, Status, Usage};
use crate::core::Principal;

/// As many as the page has colours for. The others are still in the total.
const PLOTTED_TENANTS: usize = 8;

#[derive(Serialize)]
struct Overview {
    /// The scheduler's clock, so that ages do not depend on the browser's.
    time: u64,
    /// Whose view this is, unless it is the admin's.
    tenant: Option<String>,
    status: Status,
    usage: Vec<Usage>,
    history: History,
}

pub async fn answer(
    State(console): State<Console>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    let failure = match overview(&console, peer, &uri, &headers).await {
        Ok(overview) => return Json(overview).into_response(),
        Err(failure) => failure,
    };
    let body = Json(json!({ "error": failure.message }));
    match failure.kind {
        FailureKind::DENIED => {
            let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
            (StatusCode::UNAUTHORIZED, challenge, body).into_response()
        }
        FailureKind::INVALID => (StatusCode::BAD_REQUEST, body).into_response(),
        _ => (StatusCode::SERVICE_UNAVAILABLE, body).into_response(),
    }
}

async fn overview(
    console: &Console,
    peer: SocketAddr,
    uri: &Uri,
    headers: &HeaderMap,
) -> Result<Overview, Failure> {
    let seconds = period(uri.query())?;
    let token = bearer(headers).ok_or_else(|| {
        FailureKind::DENIED.because("give a token, as `Authorization: Bearer TOKEN`")
    })?;
    let tenant = match console.identify(peer, token).await? {
        Principal::Admin => None,
        Principal::Tenant(name) => Some(name),
        Principal::Node => {
            let why = "a join token cannot see the pool; use the admin token or a tenant's";
            return Err(FailureKind::DENIED.because(why));
        }
    };
    let ask = |command| console.administer(peer, token, command);
    let (status, usage, history) = tokio::try_join!(
        ask(Command::Status),
        ask(Command::Usage),
        ask(Command::History)
    )?;
    Ok(Overview {
        time: UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
        tenant,
        status: read(&status)?,
        usage: read(&usage)?,
        history: recent(read(&history)?, seconds),
    })
}

fn read<T: DeserializeOwned>(answer: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(answer).map_err(|error| FailureKind::PROTOCOL.because(error))
}

/// How many seconds of history a query asks for; all of it, if there is no query.
fn period(query: Option<&str>) -> Result<u64, Failure> {
    let Some(query) = query else {
        return Ok(u64::MAX);
    };
    let seconds = query.strip_prefix("seconds=").and_then(|n| n.parse().ok());
    seconds.ok_or_else(|| FailureKind::INVALID.because("the only query is `seconds=N`"))
}

/// The last `seconds` of `history`, with the tenants that held and waited most in them.
fn recent(mut history: History, seconds: u64) -> History {
    let start = (history.times.last()).map_or(0, |now| now.saturating_sub(seconds));
    let older = history.times.partition_point(|&time| time < start);
    history.times.drain(..older);
    let all = history.tenants.values_mut().chain([&mut history.total]);
    let columns = all.flat_map(|s| [&mut s.gpus, &mut s.memory_bytes, &mut s.queued]);
    for column in columns.chain(&mut history.capacity) {
        column.drain(..older);
    }
    let weight = |series: &Series| series.gpus.iter().chain(&series.queued).sum::<f64>();
    let tenants = history.tenants.into_iter();
    let mut tenants: Vec<_> = tenants.map(|tenant| (weight(&tenant.1), tenant)).collect();
    tenants.retain(|(weight, _)| *weight > 0.0);
    tenants.sort_by(|(a, _), (b, _)| b.total_cmp(a));
    let busiest = tenants.into_iter().take(PLOTTED_TENANTS);
    history.tenants = busiest.map(|(_, tenant)| tenant).collect();
    history
}

#[test]
fn a_period_keeps_its_own_points_and_its_busiest_tenants() {
    let series = |gpus: [f64; 3]| Series {
        gpus: gpus.into(),
        memory_bytes: gpus.into(),
        queued: vec![0.0; 3],
    };
    let tenants = (0..10).map(|n| {
        (
            format!("t{n}"),
            series([90.0 - 9.0 * n as f64, n as f64, 0.0]),
        )
    });
    let history = History {
        step_seconds: 2,
        times: vec![100, 102, 104],
        capacity: Some(vec![1.0, 2.0, 3.0]),
        total: series([495.0, 45.0, 0.0]),
        tenants: tenants.collect(),
    };
    assert_eq!(recent(history.clone(), u64::MAX).times, history.times);
    assert!(recent(history.clone(), 0).tenants.is_empty());
    let recent = recent(history, 3);
    assert_eq!(recent.times, [102, 104]);
    assert_eq!(recent.capacity, Some(vec![2.0, 3.0]));
    assert_eq!(recent.total.memory_bytes, [45.0, 0.0]);
    let names: Vec<_> = recent.tenants.keys().collect();
    assert_eq!(names, ["t2", "t3", "t4", "t5", "t6", "t7", "t8", "t9"]);
}
