//! A mock webhook that records its requests, and answers with a chosen status.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use portent_bus::now_ms;
use serde_json::Value;
use tokio::runtime::Runtime;

/// A webhook signing secret. It encodes 32 bytes that each have the value 7.
pub(crate) const SECRET: &str = "whsec_BwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwc=";

/// One request that the webhook has received.
#[derive(Clone)]
pub(crate) struct Delivery {
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    /// The HTTP status that it was answered with.
    pub(crate) answer: u16,
    /// When the request arrived, in epoch milliseconds.
    #[allow(dead_code, reason = "only the benchmark reads it")]
    pub(crate) received_ms: i64,
}

pub(crate) struct Webhook {
    address: SocketAddr,
    /// The HTTP status to answer with.
    answer: Arc<AtomicU16>,
    deliveries: Arc<Mutex<Vec<Delivery>>>,
    _runtime: Runtime,
}

/// Serves routes on a free port for as long as the runtime is kept.
pub(crate) fn serve(routes: axum::Router) -> (SocketAddr, Runtime) {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(1).enable_all().build().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    runtime.spawn(async { axum::serve(listener, routes).await });
    (address, runtime)
}

impl Webhook {
    /// Starts a webhook that answers with this HTTP status.
    pub(crate) fn answering(status: u16) -> Self {
        let (answer, deliveries) = (Arc::new(AtomicU16::new(status)), Arc::new(Mutex::default()));
        let (status, kept): (_, Arc<Mutex<Vec<_>>>) = (answer.clone(), deliveries.clone());
        let receive = async move |headers: HeaderMap, body: Bytes| {
            let answer = status.load(Ordering::Relaxed);
            kept.lock().unwrap().push(Delivery { headers, body, answer, received_ms: now_ms() });
            StatusCode::from_u16(answer).unwrap()
        };
        let (address, _runtime) = serve(axum::Router::new().fallback(receive));
        Self { address, answer, deliveries, _runtime }
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}/alarms", self.address)
    }

    /// Sets the HTTP status of later answers.
    pub(crate) fn answer(&self, status: u16) {
        self.answer.store(status, Ordering::Relaxed);
    }

    pub(crate) fn deliveries(&self) -> Vec<Delivery> {
        self.deliveries.lock().unwrap().clone()
    }

    /// The JSON bodies of the requests that were answered with 204, in order.
    pub(crate) fn accepted(&self) -> Vec<Value> {
        self.deliveries().iter().filter(|it| it.answer == 204).map(Delivery::event).collect()
    }

    /// The TOML table that declares this webhook in a file of destinations. More keys may be
    /// appended to it.
    pub(crate) fn toml_table(&self, name: &str) -> String {
        format!("[webhooks.{name}]\nurl = '{}'\nsecret.file = 'secret'\n", self.url())
    }
}

impl Delivery {
    /// The request's body, as JSON.
    pub(crate) fn event(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }
}
