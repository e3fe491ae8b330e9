//! Tries every gRPC call and HTTP route with no token, a wrong token, and each role's token.

use std::net::SocketAddr;

use prost::Message;
use prost_types::FileDescriptorSet;
use tonic::codegen::{Service, http};
use tonic::transport::Endpoint;

use super::{ROLES, SecuredSystem};
use crate::harness::{assert_contains, block_on};

pub(super) const FORBIDDEN: i32 = tonic::Code::PermissionDenied as i32;
const UNAUTHORIZED: i32 = tonic::Code::Unauthenticated as i32;

/// The roles that may read from the console.
const VIEWERS: &[&str] = &["viewer", "operator", "admin"];
/// The roles that may read metrics.
const SCRAPERS: &[&str] = &["metrics", "viewer", "operator", "admin"];
/// The roles that may send readings.
const SENDERS: &[&str] = &["ingest", "admin"];

/// The roles that may make each of the console's calls. A call that is not listed fails the test.
const ROLES_BY_CALL: [(&[&str], &str); 4] = [
    (SCRAPERS, "Check"),
    (
        VIEWERS,
        "ValidateRuleSet ListRuleSets GetRuleSet ListRuleSetVersions ListLimitedRules GetCatalog \
         ListCatalogVersions ListUnknownDevices ListAlarms ListMatches AskWhy ListDeadLetters \
         ListScorecards ExportModel Watch GetOverview ListEntities GetEntity ReadSeries \
         ListForecasts ListReplicas ListDatasets GetDataset ListMarks ListJobs GetJob \
         ServerReflectionInfo",
    ),
    (
        &["operator", "admin"],
        "ActOnAlarm CaptureDataset UploadDataset LabelDataset RemoveDataset MarkAlarm Backtest \
         StartJob CancelJob StartIncident ResendAlarms",
    ),
    (
        &["admin"],
        "ApplyRuleSet RollBackRuleSet RemoveRuleSet ResumeRuleSet ApplyCatalog RollBackCatalog \
         ImportModel PromoteJob NoSuchCall",
    ),
];

/// Calls to try besides those in Portent's `.proto` files: standard ones, and a nonexistent one.
const NOT_IN_OUR_PROTOS: [&str; 4] = [
    "/grpc.health.v1.Health/Check",
    "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
    "/portent.console.v1.ConsoleService/NoSuchCall",
];

/// The gRPC paths of a protobuf package's calls, and those of [`NOT_IN_OUR_PROTOS`].
fn paths_in(package: &str) -> Vec<String> {
    let mut paths = Vec::from(NOT_IN_OUR_PROTOS.map(String::from));
    let files = FileDescriptorSet::decode(portent_proto::DESCRIPTORS).unwrap().file;
    let files = files.iter().filter(|file| file.package() == package);
    for service in files.flat_map(|file| &file.service) {
        let methods = service.method.iter();
        paths.extend(methods.map(|it| format!("/{package}.{}/{}", service.name(), it.name())));
    }
    assert!(paths.len() > NOT_IN_OUR_PROTOS.len());
    paths
}

/// The gRPC status code in a response's headers, or 0 (OK) if there is none.
fn grpc_status_of(headers: &http::HeaderMap) -> i32 {
    headers.get("grpc-status").map_or(0, |code| code.to_str().unwrap().parse().unwrap())
}

/// Makes a gRPC call with an empty message, and returns the status code in the response's headers.
pub(super) fn call(address: SocketAddr, path: &str, headers: &[(&str, &str)]) -> i32 {
    block_on(async {
        let mut channel =
            Endpoint::from_shared(format!("http://{address}")).unwrap().connect().await.unwrap();
        let request = http::Request::post(path).header("content-type", "application/grpc");
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let request = request.body(tonic::body::Body::new(axum::body::Body::from(vec![0; 5])));
        std::future::poll_fn(|context| channel.poll_ready(context)).await.unwrap();
        grpc_status_of(channel.call(request.unwrap()).await.unwrap().headers())
    })
}

/// Makes an HTTP/1.1 request: a GET, or with a content type, a POST of an empty gRPC message.
fn request(
    address: SocketAddr,
    path: &str,
    content_type: &str,
    headers: &[(&str, &str)],
) -> reqwest::Response {
    let url = format!("http://{address}{path}").parse().unwrap();
    let client = portent_runtime::http_client(&url).build().unwrap();
    let request = match content_type {
        "" => client.get(url),
        _ => client.post(url).header("content-type", content_type).body(vec![0; 5]),
    };
    let request =
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    block_on(async { request.send().await.unwrap() })
}

impl SecuredSystem {
    /// Asserts that only the `allowed` roles are admitted. `send` makes a request with the given
    /// headers, and returns its gRPC code.
    fn assert_roles(&self, allowed: &[&str], what: &str, send: impl Fn(&[(&str, &str)]) -> i32) {
        let admin = &self.tokens["admin"];
        assert_eq!(send(&[]), UNAUTHORIZED, "{what} without a token");
        for wrong in
            [format!("Bearer {admin}0"), format!("Basic {admin}"), "Bearer a.b.c".to_owned()]
        {
            assert_eq!(send(&[("authorization", &wrong)]), UNAUTHORIZED, "{what} with {wrong}");
        }
        for role in ROLES {
            let code = send(&[("authorization", &format!("Bearer {}", self.tokens[role]))]);
            assert!(
                code != UNAUTHORIZED && (code != FORBIDDEN) == allowed.contains(&role),
                "{what} as {role}: {code}"
            );
        }
    }
}

#[test]
fn every_call_and_route_admits_only_its_roles() {
    let system = SecuredSystem::start("", &[]);
    let at = |listener| system.service.address(listener);
    for path in paths_in("portent.console.v1") {
        let is_named = |(_, names): &&(_, &str)| {
            names.split(' ').any(|name| path.ends_with(&format!("/{name}")))
        };
        let (allowed, _) =
            ROLES_BY_CALL.iter().find(is_named).unwrap_or_else(|| panic!("who may call {path}?"));
        system.assert_roles(allowed, &path, |headers| call(at("api"), &path, headers));
        system.assert_roles(allowed, &path, |headers| {
            grpc_status_of(
                request(at("api"), &path, "application/grpc-web+proto", headers).headers(),
            )
        });
    }
    for path in paths_in("portent.ingest.v1") {
        for listener in ["grpc", "http"] {
            system.assert_roles(SENDERS, &path, |headers| call(at(listener), &path, headers));
        }
    }
    for (allowed, listener, path, content_type) in [
        (SENDERS, "http", "/v1/events", "application/json"),
        (SENDERS, "http", "/api/v2/write", "text/plain"),
        (SENDERS, "grpc", "/v1/events", "application/json"),
        (SENDERS, "http", "/anything", ""),
        (SCRAPERS, "ops", "/metrics", ""),
    ] {
        system.assert_roles(allowed, path, |headers| {
            match request(at(listener), path, content_type, headers).status().as_u16() {
                401 => UNAUTHORIZED,
                403 => FORBIDDEN,
                _ => 0,
            }
        });
    }
    system.assert_roles(SENDERS, "TCP", |headers| {
        let token =
            headers.first().map_or("", |(_, it)| it.strip_prefix("Bearer ").unwrap_or("none"));
        let Err(output) = system.send_as(token, "tcp", &["T1"]) else { return 0 };
        if output.contains("stopped with 0 readings stored: that takes the role") {
            return FORBIDDEN;
        }
        assert_contains(&output, "stopped with 0 readings stored: ");
        assert_contains(&output, "token");
        UNAUTHORIZED
    });

    // These routes need no token: Kubernetes's probes have none, nor has a browser before sign-in.
    for (listener, path) in
        [("ops", "/healthz"), ("ops", "/readyz"), ("api", "/"), ("api", "/sign-in")]
    {
        assert_eq!(request(at(listener), path, "", &[]).status(), 200, "{path}");
    }
}
