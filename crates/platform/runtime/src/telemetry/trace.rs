//! Tracing spans, and the W3C `traceparent` header that links them across processes.

use std::collections::HashMap;
use std::sync::atomic::{AtomicI64, Ordering};

use opentelemetry::global::{self, BoxedSpan};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span as _, SpanContext, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue, Value};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use portent_bus::now_ms;

const TRACE_HEADER: &str = "traceparent";

/// The minimum time between two new traces that a process starts. Outputs of different traces
/// cannot share one NATS message, so tracing everything would be slow.
const NEW_TRACE_INTERVAL_MS: i64 = 100;

/// The context of a span in a sampled trace, which is passed between processes.
#[derive(Clone, Debug)]
pub struct Trace(SpanContext);

impl Trace {
    /// Parses a W3C `traceparent`. `None` if it is invalid or not sampled.
    pub fn from_header(traceparent: &str) -> Option<Self> {
        let headers = HashMap::from([(TRACE_HEADER.to_owned(), traceparent.to_owned())]);
        Self::sampled(TraceContextPropagator::new().extract(&headers).span().span_context())
    }

    /// Formats the context as a W3C `traceparent`.
    pub fn to_header(&self) -> String {
        let mut headers = HashMap::new();
        TraceContextPropagator::new().inject_context(&self.context(), &mut headers);
        headers.remove(TRACE_HEADER).unwrap_or_default()
    }

    pub(crate) fn is_same_trace(&self, other: &Self) -> bool {
        self.0.trace_id() == other.0.trace_id()
    }

    /// The trace of a span. `None` if the span is invalid or not sampled.
    fn sampled(span: &SpanContext) -> Option<Self> {
        (span.is_valid() && span.is_sampled()).then(|| Self(span.clone()))
    }

    fn context(&self) -> Context {
        Context::new().with_remote_span_context(self.0.clone())
    }
}

/// A span, which ends when dropped. It costs nothing if the work is not traced.
pub struct Span(Option<BoxedSpan>);

fn start_span(name: &'static str, parent: &Context) -> BoxedSpan {
    global::tracer("portent").start_with_context(name, parent)
}

impl Span {
    /// Starts a span in `trace`. Without a trace, the span does nothing.
    pub fn child_of(trace: Option<&Trace>, name: &'static str) -> Self {
        Self(trace.map(|trace| start_span(name, &trace.context())))
    }

    /// Starts a span in `trace`. Without a trace, starts a new one, unless the process has just
    /// started another, in which case the span does nothing.
    pub fn child_or_root(trace: Option<&Trace>, name: &'static str) -> Self {
        static NEXT_NEW_TRACE_MS: AtomicI64 = AtomicI64::new(0);
        if trace.is_some() {
            return Self::child_of(trace, name);
        }
        let now_ms = now_ms();
        let claim = |next_ms| (next_ms <= now_ms).then_some(now_ms + NEW_TRACE_INTERVAL_MS);
        let claimed = NEXT_NEW_TRACE_MS.fetch_update(Ordering::Relaxed, Ordering::Relaxed, claim);
        Self(claimed.ok().map(|_| start_span(name, &Context::new())))
    }

    /// Sets an attribute of the span.
    pub fn set(&mut self, key: &'static str, value: impl Into<Value>) {
        if let Some(span) = &mut self.0 {
            span.set_attribute(KeyValue::new(key, value));
        }
    }

    /// Marks the span as failed.
    pub fn fail(&mut self, reason: impl ToString) {
        if let Some(span) = &mut self.0 {
            span.set_status(Status::error(reason.to_string()));
        }
    }

    /// The context for child spans. `None` if the work is not traced.
    pub fn trace(&self) -> Option<Trace> {
        Trace::sampled(self.0.as_ref()?.span_context())
    }
}
