//! The gRPC `IngestService`, with health checking and reflection.

use std::sync::Arc;

use axum::Router;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use portent_access::Admission;
use portent_proto::ingest::v1::ingest_service_server::{IngestService, IngestServiceServer};
use portent_proto::ingest::v1::{SendRequest, SendResponse};
use portent_runtime::telemetry::Trace;
use prost::Message;
use tokio::sync::mpsc;
use tonic::codec::CompressionEncoding;
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

use crate::batch::IngestBatch;
use crate::context::{IngestContext, MAX_BATCHES_IN_FLIGHT, MAX_MESSAGE_BYTES};
use crate::metrics::OpenConnection;
use crate::protobuf;
use crate::queue::{Receipt, Refusal};

pub(super) const PROTOCOL: &str = "grpc";

struct Api(Arc<IngestContext>);

pub(crate) async fn routes(context: Arc<IngestContext>) -> anyhow::Result<Router> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<IngestServiceServer<Api>>().await;
    let reflection = tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(portent_proto::DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        .with_service_name(<IngestServiceServer<Api> as tonic::server::NamedService>::NAME)
        .with_service_name("grpc.health.v1.Health")
        .build_v1()?;
    let ingest = IngestServiceServer::new(Api(context))
        .accept_compressed(CompressionEncoding::Gzip)
        .max_decoding_message_size(MAX_MESSAGE_BYTES);
    Ok(Routes::new(ingest).add_service(health).add_service(reflection).into_axum_router())
}

#[tonic::async_trait]
impl IngestService for Api {
    type SendStream = BoxStream<'static, Result<SendResponse, Status>>;

    async fn send(
        &self,
        request: Request<Streaming<SendRequest>>,
    ) -> Result<Response<Self::SendStream>, Status> {
        let admission = Admission::of(&request)?;
        let traceparent = request.metadata().get("traceparent");
        let trace = traceparent.and_then(|value| Trace::from_header(value.to_str().ok()?));
        let context = self.0.clone();
        let (receipts, mut queued) = mpsc::channel(MAX_BATCHES_IN_FLIGHT);
        tokio::spawn(async move {
            let _connected = OpenConnection::new(PROTOCOL);
            let ending = tokio::select! {
                ending = read(&context, &admission, request.into_inner(), trace, &receipts) => ending,
                denial = admission.revoked() => Err(denial.into()),
                () = context.platform.shutdown().cancelled() => Err(Refusal::stopping().into()),
                () = receipts.closed() => Ok(()),
            };
            if let Err(status) = ending {
                _ = receipts.send(Err(status)).await;
            }
        });
        let responses = async_stream::try_stream! {
            while let Some(receipt) = queued.recv().await {
                yield receipt?.stored().await?.into();
            }
        };
        Ok(Response::new(responses.boxed()))
    }
}

/// Queues the requests of one streaming call. Stops at the first invalid request, since storing
/// later ones would leave a gap in the sender's sequence numbers.
async fn read(
    context: &IngestContext,
    admission: &Admission,
    mut requests: Streaming<SendRequest>,
    trace: Option<Trace>,
    receipts: &mpsc::Sender<Result<Receipt, Status>>,
) -> Result<(), Status> {
    while let Ok(permit) = receipts.reserve().await
        && let Some(request) = requests.message().await?
    {
        let mut batch = IngestBatch::new(PROTOCOL, &context.platform);
        batch.trace = trace.clone();
        batch.bytes = request.encoded_len();
        protobuf::read(request, "", &context.settings, &mut batch)
            .map_err(Status::invalid_argument)?;
        let batch = batch.authorize(admission, context.settings.clock)?;
        permit.send(Ok(context.queue.submit(batch).await));
    }
    Ok(())
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Full(reason) => Self::resource_exhausted(reason),
            Refusal::Unavailable(reason) => Self::unavailable(reason),
        }
    }
}
