//! The state of one console replica, which all of the API's services share.

use opentelemetry::KeyValue;
use opentelemetry::metrics::Histogram;
use portent_runtime::Platform;
use portent_runtime::telemetry::{LATENCY_BOUNDS, meter};
use tokio::time::Instant;
use tonic::{Code, Response, Result, Status};

use crate::catalog::Catalogs;
use crate::changes::Changes;
use crate::limits::ConcurrencyLimit;
use crate::monitor::views::Views;
use crate::options::Options;
use crate::rules::Rules;
use crate::status;
use crate::tuning::open_jobs::OpenJobs;

/// The most API calls that a replica answers at once.
const MAX_CALLS: usize = 64;
/// The most streaming calls (`Watch` and `ReadSeries`) at once.
const MAX_WATCHES: usize = 128;

/// The most why queries at once. It is low, since each holds the events that it has read in memory.
const MAX_WHY_QUERIES: usize = 4;

/// The most backtests, running or waiting. It is below [`MAX_CALLS`], so that they cannot crowd out
/// other calls.
const MAX_BACKTESTS: usize = 16;

/// What a gRPC method returns.
pub(crate) type Answer<T> = Result<Response<T>>;

/// One replica of the console. It implements each of the API's gRPC services.
pub(crate) struct Console {
    pub(crate) platform: Platform,
    pub(crate) rules: Rules,
    pub(crate) catalogs: Catalogs,
    pub(crate) options: Options,
    pub(crate) views: Views,
    pub(crate) open_jobs: OpenJobs,
    pub(crate) watches: ConcurrencyLimit,
    pub(crate) backtests: ConcurrencyLimit,
    calls: ConcurrencyLimit,
    pub(crate) why_queries: ConcurrencyLimit,
    /// How long each call took, in seconds.
    durations: Histogram<f64>,
}

impl Console {
    pub(crate) fn new(platform: Platform, changes: Changes, options: Options) -> Self {
        let meter = meter();
        let durations = meter.f64_histogram("portent.console.call").with_unit("s");
        let durations = durations.with_description("How long the API took to answer a call");
        let follows_files = options.files.rules_dir.is_some();
        let has_catalog_file = options.files.catalog_file.is_some();
        Self {
            rules: Rules { platform: platform.clone(), changes: changes.clone(), follows_files },
            catalogs: Catalogs::new(platform.clone(), changes, has_catalog_file),
            open_jobs: OpenJobs::default(),
            options,
            views: Views::default(),
            platform,
            calls: ConcurrencyLimit::new("calls", MAX_CALLS),
            watches: ConcurrencyLimit::new("watches", MAX_WATCHES),
            backtests: ConcurrencyLimit::new("backtests", MAX_BACKTESTS),
            why_queries: ConcurrencyLimit::new("inquiries", MAX_WHY_QUERIES),
            durations: durations.with_boundaries(LATENCY_BOUNDS.into()).build(),
        }
    }

    /// Runs a call under the limit on concurrent calls, records metrics, and truncates any error.
    pub(crate) async fn answer<T>(
        &self,
        method: &'static str,
        work: impl Future<Output = Result<T>>,
    ) -> Answer<T> {
        let started = Instant::now();
        let result = match self.calls.try_acquire() {
            Ok(_permit) => work.await,
            Err(refusal) => Err(refusal),
        };
        let code = result.as_ref().map_or_else(Status::code, |_| Code::Ok);
        let attributes =
            [KeyValue::new("method", method), KeyValue::new("code", format!("{code:?}"))];
        self.platform.stats().count("console", 1);
        self.durations.record(started.elapsed().as_secs_f64(), &attributes);
        result.map(Response::new).map_err(status::truncated)
    }
}

/// Implements a gRPC service for [`Console`], from a table of `method(Request) -> Response: work;`.
///
/// The header `|console, request, by|` names three variables that each `work` expression can use:
/// the console, the request's message, and the caller's `Authorship`. Each call goes through
/// [`Console::answer`]; the method's name in the metrics is the request's type without `Request`.
/// Calls that stream, or need more than those variables, are written out in the `with` block.
macro_rules! impl_service {
    (
        $service:ident, |$console:ident, $request:ident, $by:ident| {
            $($method:ident($input:ident) -> $output:ident: $work:expr;)*
        }
        $(with { $($other:tt)* })?
    ) => {
        #[tonic::async_trait]
        impl $service for Console {
            $(#[allow(unused_variables, reason = "not every call needs all three")]
            async fn $method(&self, call: tonic::Request<$input>) -> Answer<$output> {
                let ($console, $by, $request) = (self, Authorship::of(&call), call.into_inner());
                self.answer(stringify!($input).trim_end_matches("Request"), $work).await
            })*
            $($($other)*)?
        }
    };
}

pub(crate) use impl_service;
