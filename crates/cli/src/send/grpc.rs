//! The gRPC transport: requests on a stream of `IngestService.Send`.

use anyhow::anyhow;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryFutureExt};
use portent_proto::ingest::v1::ingest_service_client::IngestServiceClient;
use portent_proto::ingest::v1::{SendRequest, SendResponse};
use tokio::sync::mpsc;
use tonic::transport::Endpoint;
use tonic::{Code, Response, Status};

use super::acknowledged::{Failure, Transport};
use crate::credentials::{Bearer, Credentials};
use crate::report::printable;

pub(super) struct Grpc {
    endpoint: Endpoint,
    bearer: Bearer,
    /// The open streaming call, if there is one.
    call: Option<OpenCall>,
}

/// The two directions of an open streaming call.
struct OpenCall {
    requests: mpsc::UnboundedSender<SendRequest>,
    responses: BoxStream<'static, Result<SendResponse, Status>>,
}

impl Grpc {
    pub(super) fn new(url: &str, credentials: &Credentials) -> anyhow::Result<Self> {
        Ok(Self { endpoint: credentials.endpoint(url)?, bearer: credentials.bearer()?, call: None })
    }

    /// The open call. Starts one if there is none.
    fn call(&mut self) -> &mut OpenCall {
        self.call.get_or_insert_with(|| {
            let channel = self.endpoint.connect_lazy();
            let mut client = IngestServiceClient::with_interceptor(channel, self.bearer.clone());
            let (requests, mut queued) = mpsc::unbounded_channel();
            let queued = stream::poll_fn(move |context| queued.poll_recv(context));
            let responses = async move { client.send(queued).await.map(Response::into_inner) };
            OpenCall { requests, responses: responses.try_flatten_stream().boxed() }
        })
    }
}

impl Transport for Grpc {
    const MAX_UNANSWERED: usize = 8;

    fn send(&mut self, request: &SendRequest) {
        // Queuing fails only if the gRPC call has ended. Ignore that here: `answer` will report it.
        _ = self.call().requests.send(request.clone());
    }

    async fn answer(&mut self) -> Result<SendResponse, Failure> {
        let answer = self.call().responses.next().await;
        answer
            .unwrap_or_else(|| Err(Status::unavailable("the stream ended")))
            .map_err(classify_failure)
    }

    fn reset(&mut self) {
        self.call = None;
    }
}

/// Classifies a gRPC error as permanent or as worth retrying.
fn classify_failure(status: Status) -> Failure {
    let message = printable(status.message());
    match status.code() {
        Code::Unimplemented => {
            Failure::Permanent(anyhow!("that is not ingest; is --to its --grpc-listen address?"))
        }
        Code::InvalidArgument
        | Code::OutOfRange
        | Code::PermissionDenied
        | Code::Unauthenticated => Failure::Permanent(anyhow!(message)),
        _ => Failure::transient(anyhow!(message)),
    }
}
