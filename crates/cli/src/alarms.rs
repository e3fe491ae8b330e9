//! `portent alarms`: the alarms, last stored first.

use std::io::{self, BufWriter, Write};

use portent_event::Timestamp;
use portent_proto::alarm::v1::Alarm;
use portent_proto::console::v1::ListAlarmsRequest;

use crate::client::Server;
use crate::listing::{Paging, TimeRange};
use crate::report::{Columns, Fields, Format, timestamp, write_json};

#[derive(clap::Args)]
pub(crate) struct AlarmsArgs {
    #[command(flatten)]
    time: TimeRange,

    /// Only this entity's
    #[arg(long)]
    entity: Option<String>,

    /// Only those of the rules in this set
    #[arg(long, value_name = "SET")]
    rule_set: Option<String>,

    /// Only this rule's
    #[arg(long)]
    rule: Option<String>,

    /// Only this sensor's
    #[arg(long, value_name = "MAC")]
    sensor: Option<String>,

    /// Only those of this level or above
    #[arg(long, value_name = "LEVEL", default_value_t = 0)]
    #[arg(value_parser = clap::value_parser!(u32).range(0..=6))]
    min_level: u32,

    #[command(flatten)]
    paging: Paging,

    /// How to print them
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,

    #[command(flatten)]
    server: Server,
}

#[derive(serde::Serialize)]
struct JsonAlarm<'a> {
    id: &'a str,
    time: i64,
    entity: &'a str,
    sensor: &'a str,
    quantity: &'a str,
    level: u32,
    set: &'a str,
    version: u64,
    rule: &'a str,
    fields: Fields<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<serde_json::Value>,
}

pub(crate) async fn alarms(args: &AlarmsArgs) -> anyhow::Result<()> {
    let mut client = args.server.connect().await?;
    let filters = ListAlarmsRequest {
        page: None,
        since_ms: args.time.since,
        until_ms: args.time.until,
        entity: args.entity.clone().unwrap_or_default(),
        rule_set: args.rule_set.clone().unwrap_or_default(),
        rule: args.rule.clone().unwrap_or_default(),
        sensor: args.sensor.clone().unwrap_or_default(),
        min_level: args.min_level,
    };
    let mut table =
        Columns::new(["time", "level", "entity", "sensor", "quantity", "rule", "details"]);
    let mut out = BufWriter::new(io::stdout());
    let listed = args.paging.walk(async |page| {
        let request = ListAlarmsRequest { page: Some(page), ..filters.clone() };
        let found = args.server.answer(client.list_alarms(request).await)?;
        match args.format {
            Format::Table => table.write(&mut out, found.alarms.iter().map(cells))?,
            Format::Jsonl => {
                found.alarms.iter().try_for_each(|alarm| write_json(&mut out, &json(alarm)))?
            }
        }
        out.flush()?;
        Ok((found.alarms.len(), found.next_page_token))
    });
    if listed.await? == 0 {
        eprintln!("no alarms");
    }
    Ok(())
}

fn cells(alarm: &Alarm) -> [String; 7] {
    let warning = alarm.warning.as_ref().map_or(String::new(), |warning| {
        format!(
            "early warning {}, {:.0}% likely: ",
            warning.state_name(),
            100.0 * warning.probability
        )
    });
    [
        timestamp(Timestamp::from_millis(alarm.time_ms)),
        alarm.level.to_string(),
        alarm.entity.clone(),
        alarm.sensor.clone(),
        alarm.quantity.clone(),
        alarm.rule.clone(),
        warning + &Fields::Named(&alarm.fields).shown(|_| true),
    ]
}

fn json(alarm: &Alarm) -> JsonAlarm<'_> {
    JsonAlarm {
        id: &alarm.id,
        time: alarm.time_ms,
        entity: &alarm.entity,
        sensor: &alarm.sensor,
        quantity: &alarm.quantity,
        level: alarm.level,
        set: &alarm.rule_set,
        version: alarm.rule_set_version,
        rule: &alarm.rule,
        fields: Fields::Named(&alarm.fields),
        warning: alarm.warning.as_ref().map(|warning| warning.to_json()),
    }
}
