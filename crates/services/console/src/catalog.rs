//! The calls on the catalog.

use std::sync::Arc;

use portent_catalog::Catalog;
use portent_proto::console::v1::*;
use portent_proto::control::v1::{self as control, change::Kind};
use portent_proto::reading::v1::{DeviceLog, UnknownDevice};
use portent_runtime::Platform;
use portent_runtime::streams::DEVICES;
use tokio::sync::Mutex;
use tonic::Status;

use crate::changes::{Changes, Document, Index, Revision};
use crate::page::Wanted;
use crate::roles::Authorship;
use crate::status::patiently;
use crate::{history, limits, relay};

pub(crate) struct Catalogs {
    platform: Platform,
    changes: Changes,
    /// Whether there is a `--catalog-file`.
    is_read_only: bool,
    /// The version that was last asked for, or 0 for none.
    parsed: Mutex<(u64, Arc<Catalog>)>,
}

impl Catalogs {
    pub(crate) fn new(platform: Platform, changes: Changes, is_read_only: bool) -> Self {
        Self { platform, changes, is_read_only, parsed: Mutex::default() }
    }

    /// It is empty if there is none.
    pub(crate) async fn present(&self) -> Result<Arc<Catalog>, Status> {
        let latest =
            self.changes.ask(|index| Ok(index.latest(&Document::Catalog).cloned())).await?;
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
    ) -> Result<ApplyCatalogResponse, Status> {
        if self.is_read_only && !by.from_file {
            let refusal = "the catalog is read-only, as it follows a file; change that instead";
            return Err(Status::failed_precondition(refusal));
        }
        let ApplyCatalogRequest { source, base_version, options } = request;
        parse(source.clone()).await?;
        let is_on_base = |index: &Index| {
            let present =
                index.latest(&Document::Catalog).map_or(0, |latest| latest.version.number);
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
        let receipt = self.changes.make(content, options, by, is_on_base).await?;
        if let Some(version) = receipt
            .version
            .as_ref()
            .filter(|_| waits && !receipt.unchanged && receipt.behind.is_empty())
        {
            patiently(relay::wait_for_register(&self.platform, version.number)).await?;
        }
        Ok(ApplyCatalogResponse { receipt: Some(receipt) })
    }

    pub(crate) async fn roll_back(
        &self,
        request: RollBackCatalogRequest,
        by: Authorship,
    ) -> Result<RollBackCatalogResponse, Status> {
        let old = self
            .changes
            .ask(|index| index.find_earlier(&Document::Catalog, request.version))
            .await?;
        let (source, options) = (self.source(&old).await?, Some(old.restoring(request.options)));
        let applied =
            self.apply(ApplyCatalogRequest { source, base_version: None, options }, by).await?;
        Ok(RollBackCatalogResponse { receipt: applied.receipt })
    }

    pub(crate) async fn get(
        &self,
        request: GetCatalogRequest,
    ) -> Result<GetCatalogResponse, Status> {
        let revision =
            self.changes.ask(|index| index.find(&Document::Catalog, request.version)).await?;
        let source = self.source(&revision).await?;
        Ok(GetCatalogResponse { version: Some(revision.version), source })
    }

    pub(crate) async fn versions(
        &self,
        request: ListCatalogVersionsRequest,
    ) -> Result<ListCatalogVersionsResponse, Status> {
        let page = Wanted::of(request.page.as_ref())?;
        let found = self.changes.ask(|index| index.history(&Document::Catalog, page)).await?;
        Ok(ListCatalogVersionsResponse {
            versions: found.items,
            next_page_token: found.next_page_token,
        })
    }

    pub(crate) async fn unknown_devices(
        &self,
        request: ListUnknownDevicesRequest,
    ) -> Result<ListUnknownDevicesResponse, Status> {
        let page = Wanted::of(request.page.as_ref())?;
        let catalog = self.present().await?;
        let is_unknown = |device: &UnknownDevice| !catalog.has_sensor(&device.entity, &device.mac);
        let found = history::search(
            &self.platform,
            DEVICES,
            page,
            |log: DeviceLog| log.devices,
            is_unknown,
            |_| false,
        )
        .await?;
        Ok(ListUnknownDevicesResponse {
            devices: found.items,
            next_page_token: found.next_page_token,
        })
    }

    async fn source(&self, revision: &Revision) -> Result<String, Status> {
        match self.changes.content(revision).await? {
            Kind::Catalog(catalog) => Ok(catalog.source),
            Kind::RuleSet(_) => Err(Status::data_loss("the log of changes has been replaced")),
        }
    }
}

async fn parse(source: String) -> Result<Catalog, Status> {
    if source.trim().is_empty() {
        return Err(Status::invalid_argument("the catalog is empty"));
    }
    let parsed = limits::check(move || Catalog::parse(&source)).await?;
    parsed.map_err(|error| Status::invalid_argument(error.to_string()))
}
