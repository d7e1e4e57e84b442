//! An OTLP receiver on loopback, for HTTP and gRPC on one port, which keeps the spans that it gets.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Bytes;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use parking_lot::Mutex;
use prost::Message;
use tokio::runtime::{Builder, Runtime};
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

/// A span as it arrived. Its ids are in hexadecimal.
#[derive(Clone, Debug)]
pub struct Span {
    pub service: String,
    pub name: String,
    pub trace: String,
    pub id: String,
    pub parent: String,
    pub nanoseconds: std::ops::Range<u64>,
    pub fields: BTreeMap<String, String>,
    /// Why it failed, or nothing.
    pub failure: String,
}

/// It stops when it is dropped.
pub struct Collector {
    pub endpoint: String,
    store: Store,
    _runtime: Runtime,
}

#[derive(Clone, Default)]
struct Store(Arc<Mutex<Vec<Span>>>);

impl Collector {
    pub fn start() -> Self {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build();
        let (runtime, store) = (runtime.unwrap(), Store::default());
        let any_port = "127.0.0.1:0".parse().unwrap();
        let incoming = runtime
            .block_on(async { TcpIncoming::bind(any_port) })
            .unwrap();
        let endpoint = format!("http://{}", incoming.local_addr().unwrap());
        let by_http = store.clone();
        let post = axum::routing::post(move |body: Bytes| async move {
            by_http.keep(ExportTraceServiceRequest::decode(body).unwrap());
        });
        let routes = Routes::from(axum::Router::new().route("/v1/traces", post));
        let routes = routes.add_service(TraceServiceServer::new(store.clone()));
        let server = Server::builder().accept_http1(true).add_routes(routes);
        runtime.spawn(server.serve_with_incoming(incoming));
        Self {
            endpoint,
            store,
            _runtime: runtime,
        }
    }

    pub fn spans(&self) -> Vec<Span> {
        self.store.0.lock().clone()
    }
}

impl Store {
    fn keep(&self, request: ExportTraceServiceRequest) {
        for group in request.resource_spans {
            let resource = fields(group.resource.unwrap().attributes);
            let spans = group.scope_spans.into_iter().flat_map(|scope| scope.spans);
            self.0.lock().extend(spans.map(|span| Span {
                service: resource["service.name"].clone(),
                name: span.name,
                trace: hex::encode(span.trace_id),
                id: hex::encode(span.span_id),
                parent: hex::encode(span.parent_span_id),
                nanoseconds: span.start_time_unix_nano..span.end_time_unix_nano,
                fields: fields(span.attributes),
                failure: span.status.unwrap_or_default().message,
            }));
        }
    }
}

#[tonic::async_trait]
impl TraceService for Store {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> tonic::Result<tonic::Response<ExportTraceServiceResponse>> {
        self.keep(request.into_inner());
        Ok(ExportTraceServiceResponse::default().into())
    }
}

fn fields(attributes: Vec<KeyValue>) -> BTreeMap<String, String> {
    let text = |value| match value {
        Value::StringValue(text) => text,
        Value::IntValue(number) => number.to_string(),
        other => format!("{other:?}"),
    };
    let field = |pair: KeyValue| Some((pair.key, text(pair.value?.value?)));
    attributes.into_iter().filter_map(field).collect()
}
