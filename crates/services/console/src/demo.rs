//! `DemoService`: passes the web page's requests to start an incident, such as a fuel theft, to the
//! simulated fleet of `portent demo`.

use portent_proto::console::v1::demo_service_server::DemoService;
use portent_proto::console::v1::{StartIncidentRequest, StartIncidentResponse};
use tonic::{Request, Status};

use crate::replica::{Answer, Console};

#[tonic::async_trait]
impl DemoService for Console {
    async fn start_incident(
        &self,
        request: Request<StartIncidentRequest>,
    ) -> Answer<StartIncidentResponse> {
        self.answer("StartIncident", async {
            let StartIncidentRequest { incident, entity } = request.get_ref();
            let fleet = self.options.incidents.as_ref();
            let fleet = fleet.ok_or_else(|| Status::unimplemented("this is not `portent demo`"))?;
            let started = fleet.start(incident, Some(entity.as_str()).filter(|it| !it.is_empty()));
            Ok(StartIncidentResponse { entity: started.map_err(Status::failed_precondition)? })
        })
        .await
    }
}
