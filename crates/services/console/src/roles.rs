//! The role that each call requires, and the audit log of who has changed what.

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use portent_access::{Admission, Role};
use tonic::{Code, Status};

/// A viewer may call any method whose name starts with one of these.
const VIEWER_PREFIXES: [&str; 2] = ["Get", "List"];
/// The full names of the methods that a viewer may call besides those with [`VIEWER_PREFIXES`].
const VIEWER_METHODS: [&str; 6] =
    ["ValidateRuleSet", "AskWhy", "ExportModel", "Watch", "ReadSeries", "ServerReflectionInfo"];

/// The methods that require the operator role.
const OPERATOR_METHODS: [&str; 11] = [
    "ActOnAlarm",
    "ResendAlarms",
    "MarkAlarm",
    "CaptureDataset",
    "UploadDataset",
    "LabelDataset",
    "RemoveDataset",
    "Backtest",
    "StartJob",
    "CancelJob",
    "StartIncident",
];

fn method_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// The role that a call requires. A method that is not listed here requires an admin.
pub(crate) fn role_for(path: &str) -> Role {
    match method_of(path) {
        _ if path.starts_with("/grpc.health.") => Role::Metrics,
        method if VIEWER_PREFIXES.iter().any(|verb| method.starts_with(verb)) => Role::Viewer,
        method if VIEWER_METHODS.contains(&method) => Role::Viewer,
        method if OPERATOR_METHODS.contains(&method) => Role::Operator,
        _ => Role::Admin,
    }
}

/// Middleware that logs the caller and outcome of each call that needs more than the viewer role.
pub(crate) async fn audit(request: Request, next: Next) -> Response {
    let (path, admission) = (request.uri().path(), request.extensions().get::<Admission>());
    let caller =
        admission.and_then(|admission| admission.name()).filter(|_| role_for(path) > Role::Viewer);
    let Some(caller) = caller else { return next.run(request).await };
    let mut call = AuditEntry {
        method: method_of(path).to_owned(),
        caller: caller.to_owned(),
        code: Code::Cancelled,
    };
    let response = next.run(request).await;
    call.code = Status::from_header_map(response.headers()).map_or(Code::Ok, |it| it.code());
    response
}

/// An audit entry. It is logged when dropped, since a change may be stored even if its caller
/// disconnects.
struct AuditEntry {
    method: String,
    caller: String,
    /// The call's outcome. It stays `Cancelled` if the caller disconnects first.
    code: Code,
}

impl Drop for AuditEntry {
    fn drop(&mut self) {
        tracing::info!(method = self.method, by = self.caller, outcome = ?self.code, "audit");
    }
}

/// Who made a version of a rule set or the catalog, and whether it came from a watched file.
#[derive(Clone, Default)]
pub(crate) struct Authorship {
    /// The caller's name. Empty without authentication.
    pub(crate) author: String,
    pub(crate) from_file: bool,
}

impl Authorship {
    pub(crate) fn of<T>(request: &tonic::Request<T>) -> Self {
        let name = request.extensions().get::<Admission>().and_then(|admission| admission.name());
        Self { author: name.unwrap_or_default().to_owned(), from_file: false }
    }
}
