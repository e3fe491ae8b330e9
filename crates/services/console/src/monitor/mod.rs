//! `MonitorService`: the installation's current state. It is answered from views: in-memory state
//! that follows a stream, and that all clients share.

mod alarms;
mod census;
pub(crate) mod diagnosis;
mod entities;
mod forecasts;
mod plotter;
mod problem;
mod replay;
mod replicas;
mod series;
mod shortages;
#[cfg(test)]
mod tests;
mod timeliness;
mod view;
pub(crate) mod views;

use std::time::Duration;

use futures_util::StreamExt;
use portent_access::Admission;
use portent_proto::console::v1::monitor_service_server::MonitorService;
use portent_proto::console::v1::*;
use portent_proto::event::v1::Clock;
use portent_proto::forecast::v1::Report;
use portent_runtime::{CLOCK, now_ms};
use tonic::{Request, Result};

use self::view::MAX_LISTED;
use crate::replica::{Answer, Console, impl_service};
use crate::roles::Authorship;
use crate::rules::key_field;
use crate::status::timed_out;

const MAX_LISTED_PREDICTIONS: usize = 20;

/// The time limit of `GetOverview`. It is short, because the views freeze while NATS is down, and
/// this call's failure is how the web page finds out.
const OVERVIEW_TIMEOUT: Duration = Duration::from_secs(3);

impl_service!(MonitorService, |console, request, by| {
    list_entities(ListEntitiesRequest) -> ListEntitiesResponse:
        list_entities(console, request.cursor);
    get_entity(GetEntityRequest) -> GetEntityResponse: get_entity(console, &request.name);
    list_forecasts(ListForecastsRequest) -> ListForecastsResponse: list_forecasts(console);
    list_replicas(ListReplicasRequest) -> ListReplicasResponse: diagnosis::diagnose(console);
} with {
    type ReadSeriesStream = series::Responses;

    async fn get_overview(&self, call: Request<GetOverviewRequest>) -> Answer<GetOverviewResponse> {
        let overview =
            tokio::time::timeout(OVERVIEW_TIMEOUT, overview(self, Admission::of(&call)?));
        self.answer("GetOverview", async { overview.await.map_err(timed_out)? }).await
    }

    async fn read_series(&self, request: Request<ReadSeriesRequest>) -> Answer<series::Responses> {
        self.answer("ReadSeries", async {
            let permit = self.watches.try_acquire()?;
            let admission = Admission::of(&request)?;
            let responses = series::read(self, request.into_inner()).await?;
            Ok(admission.until_revoked(responses.inspect(move |_| _ = &permit).boxed()))
        })
        .await
    }
});

async fn list_entities(console: &Console, cursor: u64) -> Result<ListEntitiesResponse> {
    let Console { platform, views, .. } = console;
    let catalog = console.catalogs.current().await?;
    let (alarms, entities) =
        tokio::try_join!(views.alarms.loaded(platform), views.entities.maybe_loaded(platform))?;
    let troubles = alarms.view().firing_by_entity();
    let (loading, view) = (entities.is_loading(), entities.view());
    Ok(ListEntitiesResponse {
        entities: view.since(cursor, &catalog),
        troubles,
        cursor: view.sequence,
        loading,
        truncated: view.is_truncated(&catalog),
    })
}

async fn get_entity(console: &Console, name: &str) -> Result<GetEntityResponse> {
    let Console { platform, views, .. } = console;
    let catalog = console.catalogs.current().await?;
    let (alarms, forecasts) =
        tokio::try_join!(views.alarms.loaded(platform), views.forecasts.maybe_loaded(platform))?;
    let mut response = GetEntityResponse {
        attributes: entities::attributes(&catalog, name),
        alarms: alarms.view().of_entity(name),
        loading: forecasts.is_loading(),
        ..Default::default()
    };
    if !response.loading {
        let (view, is_own) = (forecasts.view(), |report: &Report| report.entity == name);
        let predictions = view.predictions().filter(|report| is_own(report));
        response.predictions = predictions.take(MAX_LISTED).cloned().collect();
        response.forecasts = view.likeliest_with_total(is_own).0;
    }
    Ok(response)
}

async fn list_forecasts(console: &Console) -> Result<ListForecastsResponse> {
    let shared = console.views.forecasts.maybe_loaded(&console.platform).await?;
    let (loading, view) = (shared.is_loading(), shared.view());
    let (forecasts, total) = view.likeliest_with_total(|_| true);
    let predictions = view.predictions().take(MAX_LISTED_PREDICTIONS).cloned().collect();
    Ok(ListForecastsResponse { forecasts, total: total as u64, loading, predictions })
}

async fn overview(console: &Console, admission: Admission) -> Result<GetOverviewResponse> {
    let Console { platform, options, .. } = console;
    let clock = platform.setting(CLOCK).await.map_err(crate::status::from_bus)?;
    let (clock, time_ms) = match clock.as_deref() {
        Some("replay") => (Clock::Replay, console.views.replay.time(platform).await?),
        Some(_) => (Clock::Live, None),
        None => (Clock::Unspecified, None),
    };
    let key_field = key_field(platform).await?;
    let shared = console.views.alarms.loaded(platform).await?;
    let alarms = shared.view();
    let (raised_alarms, worst_level) = alarms.raised_summary();
    Ok(GetOverviewResponse {
        clock: clock.into(),
        now_ms: time_ms.unwrap_or_else(now_ms),
        key_field,
        raised_alarms,
        worst_level,
        alarm_sequence: alarms.sequence,
        map_tiles: options.map.tiles.as_ref().map(|tiles| tiles.url.clone()).unwrap_or_default(),
        map_attribution: options.map.attribution.clone(),
        is_demo: options.incidents.is_some(),
        caller: admission.name().unwrap_or_default().to_owned(),
        role: admission.role().to_string(),
        catalog_read_only: options.files.catalog_file.is_some(),
    })
}
