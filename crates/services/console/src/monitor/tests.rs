//! Tests of the monitoring calls: the lists of entities and forecasts, and plots' time series.

use portent_proto::event::v1::{EventBatch, EventEntry, EventLog, event_entry};
use portent_proto::forecast::v1::report::Kind;
use portent_proto::forecast::v1::{Forecast, ForecastLog, Outcome, Report};
use portent_runtime::streams::{EVENTS, partition_of};

use super::*;
use crate::testing::{followed_changes, installation, publish, table_of};

async fn console() -> Console {
    let (platform, _) = installation().await;
    let changes = followed_changes(&platform);
    Console::new(platform, changes, Default::default())
}

/// Stores one event of type `Gps`. `fields` is a JSON object without its braces. With
/// `is_roll_call`, the event is the catalog's report of a silent entity.
async fn store(console: &Console, entity: &str, time_ms: i64, fields: &str, is_roll_call: bool) {
    let line = format!(r#"{{"type":"Gps","time":{time_ms},"vehicle":"{entity}",{fields}}}"#);
    let batch =
        EventBatch { events: Some(table_of(line, "vehicle")), is_roll_call, ..Default::default() };
    let entries =
        vec![EventEntry { kind: Some(event_entry::Kind::Batch(batch)), ..Default::default() }];
    let subject = EVENTS.subject(partition_of(entity, console.platform.partitions()), "semantic");
    publish(&console.platform, &subject, EventLog { entries }).await;
}

/// Lists each entity's name, time and latitude. Also returns the next cursor.
async fn entities(console: &Console, cursor: u64) -> (Vec<(String, i64, Option<f64>)>, u64) {
    // Let the views' tasks catch up. Tokio's clock is paused, so the sleep ends once they are idle.
    tokio::time::sleep(Duration::from_millis(1)).await;
    let request = Request::new(ListEntitiesRequest { cursor });
    let listed = console.list_entities(request).await.unwrap().into_inner();
    let row = |it: Entity| (it.name, it.heard_ms.unwrap(), it.position.map(|it| it.latitude));
    let mut rows = Vec::from_iter(listed.entities.into_iter().map(row));
    rows.sort_by(|a, b| a.0.cmp(&b.0));
    (rows, listed.cursor)
}

#[tokio::test(start_paused = true)]
async fn an_entity_has_its_latest_valid_position_and_a_cursor_lists_only_later_changes() {
    let console = console().await;
    store(&console, "T1", 20, r#""lat":57,"lon":11"#, false).await;
    store(&console, "T1", 10, r#""lat":50,"lon":11"#, false).await;
    store(&console, "T1", 30, r#""lat":999,"lon":11"#, false).await;
    store(&console, "T2", 30, r#""Latitude":"1.5","Longitude":2"#, false).await;
    store(&console, "Silent", 30, r#""seconds":60"#, true).await;
    let (rows, _) = entities(&console, 0).await;
    assert_eq!(rows, [("T1".into(), 30, Some(57.0)), ("T2".into(), 30, Some(1.5))]);

    store(&console, "T1", 40, r#""speed":1"#, false).await;
    let (_, cursor) = entities(&console, 0).await;
    store(&console, "T3", 50, r#""speed":1"#, false).await;
    assert_eq!(entities(&console, cursor).await.0, [("T3".into(), 50, None)]);
}

#[tokio::test(start_paused = true)]
async fn a_series_streams_one_entitys_stored_values_and_then_its_new_ones() {
    let console = console().await;
    store(&console, "T1", 10, r#""mac":"A","speed":5,"open":true,"note":"x""#, false).await;
    store(&console, "T2", 10, r#""mac":"A","speed":6"#, false).await;
    store(&console, "T1", 20, r#""mac":"B","note":"x""#, false).await;
    let request = ReadSeriesRequest { entity: Some("T1".into()), ..Default::default() };
    let mut responses = series::read(&console, request).await.unwrap();
    let mut next = async || {
        let response = responses.next().await.unwrap().unwrap();
        assert!(response.caught_up);
        let line =
            |it: Series| format!("{} {} {:?} {:?}", it.sensor, it.field, it.times_ms, it.values);
        let mut lines = Vec::from_iter(response.series.into_iter().map(line));
        lines.sort();
        lines
    };
    assert_eq!(next().await, ["A open [10.0] [1.0]", "A speed [10.0] [5.0]", "B  [20.0] [1.0]"]);
    store(&console, "T1", 30, r#""mac":"A","speed":7"#, false).await;
    assert_eq!(next().await, ["A speed [30.0] [7.0]"]);
    assert!(next().await.is_empty(), "a heartbeat repeats nothing");
}

#[tokio::test(start_paused = true)]
async fn a_series_resumes_from_a_cursor() {
    let console = console().await;
    let first_after = async |cursor| {
        let request = ReadSeriesRequest { entity: Some("T1".into()), cursor, ..Default::default() };
        series::read(&console, request).await?.next().await.unwrap()
    };
    store(&console, "T1", 10, r#""speed":5"#, false).await;
    let cursor = first_after(0).await.unwrap().cursor;
    store(&console, "T1", 20, r#""speed":6"#, false).await;
    assert_eq!(first_after(cursor).await.unwrap().series[0].values, [6.0]);
    assert_eq!(first_after(99).await.unwrap_err().code(), tonic::Code::OutOfRange);
}

#[tokio::test(start_paused = true)]
async fn each_open_attempt_has_its_latest_forecast_and_the_likeliest_comes_first() {
    let console = console().await;
    let report = |attempt, kind| Report { attempt, kind: Some(kind), ..Report::default() };
    let chance = |probability| Kind::Forecast(Forecast { probability, ..Forecast::default() });
    let reports = vec![
        report(1, chance(0.9)),
        report(2, chance(0.5)),
        report(3, chance(0.7)),
        report(1, chance(0.2)),
        report(3, Kind::Outcome(Outcome::default())),
    ];
    publish(&console.platform, "forecasts.0", ForecastLog { reports }).await;
    let listed = console.list_forecasts(Request::new(ListForecastsRequest {})).await.unwrap();
    assert_eq!(listed.into_inner().forecasts, [report(2, chance(0.5)), report(1, chance(0.2))]);
}

#[test]
fn a_voided_event_is_removed_from_the_plot_unless_it_is_derived_again() {
    use portent_event::{Reading, Shape, Timestamp, Value};

    let shape = Shape::new("Opened", ["mac"]);
    let mac = [Value::from("AAA8")];
    let at = |time_ms| Reading::new(Timestamp::from_millis(time_ms), shape.clone());
    let mut plotter = plotter::Plotter::default();
    plotter.add(&at(1), &mac);
    plotter.take(true);
    [2, 3].into_iter().for_each(|time_ms| plotter.add(&at(time_ms), &mac));
    [1, 2, 3].into_iter().for_each(|time_ms| plotter.void(&at(time_ms), &mac));
    assert!(plotter.has_unsent());
    plotter.add(&at(2), &mac);
    let response = plotter.take(true);
    assert_eq!((&response.series[0].times_ms, response.latest[0].time_ms), (&vec![2.0], 2));
    assert_eq!((&*response.voided[0].sensor, response.voided[0].time_ms), ("AAA8", 1));
}
