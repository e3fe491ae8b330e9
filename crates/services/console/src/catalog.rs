//! The API's calls on the catalog.

use std::sync::Arc;

use portent_catalog::Catalog;
use portent_proto::console::v1::*;
use portent_proto::control::v1::{self as control, change::Kind};
use portent_proto::reading::v1::{DeviceLog, UnknownDevice};
use portent_runtime::Platform;
use portent_runtime::streams::DEVICES;
use tokio::sync::Mutex;
use tonic::{Result, Status};

use crate::changes::{Changes, Document, Index, Revision};
use crate::pagination::{PageRequest, ResultPage};
use crate::roles::Authorship;
use crate::status::with_timeout;
use crate::{history, limits, relay};

/// Answers the API's calls on the catalog and its versions.
pub(crate) struct Catalogs {
    platform: Platform,
    changes: Changes,
    /// Whether the catalog follows a `--catalog-file`, so that the API may not edit it.
    is_read_only: bool,
    /// A cache of the parsed catalog, with its version number (0 before there is one).
    parsed: Mutex<(u64, Arc<Catalog>)>,
}

impl Catalogs {
    pub(crate) fn new(platform: Platform, changes: Changes, is_read_only: bool) -> Self {
        Self { platform, changes, is_read_only, parsed: Mutex::default() }
    }

    /// The current catalog, or an empty one if none has been applied.
    pub(crate) async fn current(&self) -> Result<Arc<Catalog>> {
        let latest =
            self.changes.query(|index| Ok(index.latest(&Document::Catalog).cloned())).await?;
        let (number, catalog) = &mut *self.parsed.lock().await;
        if let Some(latest) = latest.filter(|latest| latest.version.number > *number) {
            *catalog = Arc::new(parse(self.source(&latest).await?).await?);
            *number = latest.version.number;
        }
        Ok(catalog.clone())
    }

    pub(crate) async fn apply(
        &self,
        request: ApplyCatalogRequest,
        by: Authorship,
    ) -> Result<ApplyCatalogResponse> {
        if self.is_read_only && !by.from_file {
            let refusal = "the catalog is read-only, as it follows a file; change that instead";
            return Err(Status::failed_precondition(refusal));
        }
        let ApplyCatalogRequest { source, base_version, options } = request;
        parse(source.clone()).await?;
        let is_on_base = |index: &Index| {
            let present = index.latest_number(&Document::Catalog);
            match base_version {
                Some(base) if base != present => Err(Status::aborted(format!(
                    "the catalog was edited from version {base}, but is now at version {present}"
                ))),
                _ => Ok(()),
            }
        };
        let content = Kind::Catalog(control::Catalog { version: 0, source });
        let options = options.unwrap_or_default();
        let waits = options.wait_ms != Some(0);
        let receipt = self.changes.commit(content, options, by, is_on_base).await?;
        let is_newly_in_effect = waits && !receipt.unchanged && receipt.behind.is_empty();
        if let Some(version) = receipt.version.as_ref().filter(|_| is_newly_in_effect) {
            with_timeout(relay::wait_for_register(&self.platform, version.number)).await?;
        }
        Ok(ApplyCatalogResponse { receipt: Some(receipt) })
    }

    pub(crate) async fn roll_back(
        &self,
        request: RollBackCatalogRequest,
        by: Authorship,
    ) -> Result<RollBackCatalogResponse> {
        let earlier = |index: &Index| index.find_earlier(&Document::Catalog, request.version);
        let old = self.changes.query(earlier).await?;
        let source = self.source(&old).await?;
        let options = Some(old.rollback_options(request.options));
        let applied =
            self.apply(ApplyCatalogRequest { source, base_version: None, options }, by).await?;
        Ok(RollBackCatalogResponse { receipt: applied.receipt })
    }

    pub(crate) async fn get(&self, request: GetCatalogRequest) -> Result<GetCatalogResponse> {
        let revision =
            self.changes.query(|index| index.find(&Document::Catalog, request.version)).await?;
        let source = self.source(&revision).await?;
        Ok(GetCatalogResponse { version: Some(revision.version), source })
    }

    pub(crate) async fn versions(
        &self,
        request: ListCatalogVersionsRequest,
    ) -> Result<ListCatalogVersionsResponse> {
        let page = PageRequest::parse(request.page.as_ref())?;
        let ResultPage { items, next_page_token } =
            self.changes.query(|index| index.history(&Document::Catalog, page)).await?;
        Ok(ListCatalogVersionsResponse { versions: items, next_page_token })
    }

    /// Lists the sensors that have sent readings and that the current catalog still lacks.
    pub(crate) async fn unknown_devices(
        &self,
        request: ListUnknownDevicesRequest,
    ) -> Result<ListUnknownDevicesResponse> {
        let page = PageRequest::parse(request.page.as_ref())?;
        let catalog = self.current().await?;
        let is_unknown = |device: &UnknownDevice| !catalog.has_sensor(&device.entity, &device.mac);
        let devices = |log: DeviceLog| log.devices;
        let ResultPage { items, next_page_token } =
            history::search(&self.platform, DEVICES, page, devices, is_unknown, |_| false).await?;
        Ok(ListUnknownDevicesResponse { devices: items, next_page_token })
    }

    /// The catalog's text in one version.
    async fn source(&self, revision: &Revision) -> Result<String> {
        match self.changes.content(revision).await? {
            Kind::Catalog(catalog) => Ok(catalog.source),
            Kind::RuleSet(_) => Err(Status::data_loss("the log of changes has been replaced")),
        }
    }
}

async fn parse(source: String) -> Result<Catalog> {
    if source.trim().is_empty() {
        return Err(Status::invalid_argument("the catalog is empty"));
    }
    let parsed = limits::run_check(move || Catalog::parse(&source)).await?;
    parsed.map_err(|error| Status::invalid_argument(error.to_string()))
}
