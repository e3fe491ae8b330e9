//! `portent alarms`: the alarms, their audit trail, and what an operator can do to them.

mod print;

use std::io;
use std::time::Duration;

use anyhow::bail;
use portent_proto::alarm::v1::ActionKind;
use portent_proto::console::v1::{
    ActOnAlarmRequest, AlarmView, ListAlarmsRequest, ResendAlarmsRequest,
};

use self::print::Printer;
use crate::client::Server;
use crate::exit::Exit;
use crate::flags::{parse_duration, parse_time};
use crate::listing::{Paging, TimeRange};
use crate::report::{ListFormat, counted};

#[derive(clap::Args)]
pub(crate) struct AlarmsArgs {
    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten)]
    query: Query,

    /// List only the alarms that are not closed
    #[arg(long)]
    open: bool,

    /// Show the conditions and readings behind each alarm; JSON output always has them
    #[arg(long, global = true)]
    evidence: bool,

    /// The output format
    #[arg(long, value_enum, default_value_t = ListFormat::Table, global = true)]
    format: ListFormat,

    #[command(flatten)]
    server: Server,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the audit trail: every update of every alarm, most recently stored first
    Trail {
        /// List only the updates of the alarm with this id
        id: Option<String>,
        #[command(flatten)]
        query: Query,
    },
    /// Acknowledge alarms, to record that an operator has seen them
    #[command(visible_alias = "acknowledge")]
    Ack(Targets),
    /// Silence alarms for a time, even if their conditions end and come back meanwhile
    #[command(group = clap::ArgGroup::new("end").required(true))]
    Shelve {
        #[command(flatten)]
        targets: Targets,
        /// How long to shelve the alarms for, such as 2h
        #[arg(long = "for", value_name = "D", value_parser = parse_duration, group = "end")]
        length: Option<Duration>,
        /// When the shelving ends, such as 2026-03-01T08:00:00Z
        #[arg(long, value_name = "TIME", value_parser = parse_time, group = "end")]
        until: Option<i64>,
    },
    /// End the shelving of alarms now
    Unshelve(Targets),
    /// Close alarms by hand, such as those that wait for a clearing match that will never come
    Clear(Targets),
    /// Resend the alarm updates whose delivery to a destination was abandoned
    Resend {
        /// The destination's name, as `portent status` shows it
        destination: String,
    },
}

// The flags that filter and page a listing of alarms.
#[derive(clap::Args)]
struct Query {
    #[command(flatten)]
    time: TimeRange,

    /// List only the alarms of this entity
    #[arg(long)]
    entity: Option<String>,

    /// List only the alarms of this rule set
    #[arg(long, value_name = "SET")]
    rule_set: Option<String>,

    /// List only the alarms of this rule
    #[arg(long)]
    rule: Option<String>,

    /// List only the alarms of this sensor
    #[arg(long, value_name = "MAC")]
    sensor: Option<String>,

    /// List only the alarms of this severity level or above
    #[arg(long, value_name = "LEVEL", default_value_t = 0)]
    #[arg(value_parser = clap::value_parser!(u32).range(0..=6))]
    min_level: u32,

    #[command(flatten)]
    paging: Paging,
}

// The alarms that an operator acts on, and what to record in the audit trail.
#[derive(clap::Args)]
struct Targets {
    /// The ids of the alarms; they are handled in order, stopping at the first failure
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,

    /// The operator's name to record in the audit trail [default: $USER]
    #[arg(long, env = "PORTENT_OPERATOR", value_name = "NAME")]
    operator: Option<String>,

    /// A note to record in the audit trail
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

pub(crate) async fn alarms(args: &AlarmsArgs) -> anyhow::Result<()> {
    let Some(command) = &args.command else {
        let view = if args.open { AlarmView::Open } else { AlarmView::Unspecified };
        return args.list(&args.query, view, None).await;
    };
    if args.open || args.query.filters() != ListAlarmsRequest::default() {
        eprintln!("error: a filter before a subcommand has no effect; `trail` takes them after it");
        bail!(Exit::Usage);
    }
    match command {
        Command::Trail { id, query } => args.list(query, AlarmView::Trail, id.as_deref()).await,
        Command::Ack(targets) => args.act(targets, ActionKind::Acknowledge, None).await,
        Command::Unshelve(targets) => args.act(targets, ActionKind::Unshelve, None).await,
        Command::Clear(targets) => args.act(targets, ActionKind::Clear, None).await,
        Command::Resend { destination } => args.resend(destination).await,
        Command::Shelve { targets, length, until } => {
            let length_ms = length.map(|length| length.as_millis().try_into().unwrap_or(i64::MAX));
            let end_ms = length_ms.map(|length_ms| portent_bus::now_ms().saturating_add(length_ms));
            args.act(targets, ActionKind::Shelve, until.or(end_ms)).await
        }
    }
}

impl Query {
    /// The console request for these filters, without a view or a page.
    fn filters(&self) -> ListAlarmsRequest {
        ListAlarmsRequest {
            since_ms: self.time.since,
            until_ms: self.time.until,
            entity: self.entity.clone().unwrap_or_default(),
            rule_set: self.rule_set.clone().unwrap_or_default(),
            rule: self.rule.clone().unwrap_or_default(),
            sensor: self.sensor.clone().unwrap_or_default(),
            min_level: self.min_level,
            ..ListAlarmsRequest::default()
        }
    }
}

impl AlarmsArgs {
    /// Prints the alarms or updates that pass the query. `id` restricts them to one alarm.
    async fn list(&self, query: &Query, view: AlarmView, id: Option<&str>) -> anyhow::Result<()> {
        let mut client = self.server.connect().await?;
        let id = id.unwrap_or_default().to_owned();
        let filters = ListAlarmsRequest { id, view: view.into(), ..query.filters() };
        let mut printer = Printer::new(self.format, view == AlarmView::Trail, self.evidence);
        let listed = query.paging.for_each_page(async |page| {
            let request = ListAlarmsRequest { page: Some(page), ..filters.clone() };
            let mut found = self.server.answer(client.list_alarms(request).await)?;
            printer.write(io::stdout(), &found.alarms)?;
            // When listing one alarm, stop paging at its first update (revision 1): pages run from
            // newest to oldest, so later pages have nothing more for it.
            if !filters.id.is_empty() && found.alarms.iter().any(|alarm| alarm.revision == 1) {
                found.next_page_token.clear();
            }
            Ok((found.alarms.len(), found.next_page_token))
        });
        if listed.await? == 0 {
            eprintln!("no alarms");
        }
        Ok(())
    }

    /// Asks the console to resend the updates whose delivery to `destination` was abandoned.
    async fn resend(&self, destination: &str) -> anyhow::Result<()> {
        let request = ResendAlarmsRequest { destination: destination.to_owned() };
        let mut client = self.server.connect().await?;
        let updates = self.server.answer(client.resend_alarms(request).await)?.updates;
        match self.format {
            ListFormat::Jsonl => println!("{}", serde_json::json!({ "updates": updates })),
            ListFormat::Table if updates == 0 => println!("Nothing has been given up."),
            ListFormat::Table => {
                println!("The alarm sink will take up {}.", counted(updates, "update"))
            }
        }
        Ok(())
    }

    /// Applies an operator's action to each alarm in turn, and prints the resulting updates.
    async fn act(
        &self,
        Targets { ids, operator, note }: &Targets,
        kind: ActionKind,
        until_ms: Option<i64>,
    ) -> anyhow::Result<()> {
        let mut client = self.server.connect().await?;
        let asked = ActOnAlarmRequest {
            id: String::new(),
            kind: kind.into(),
            until_ms,
            operator: operator.clone().or_else(|| std::env::var("USER").ok()).unwrap_or_default(),
            note: note.clone().unwrap_or_default(),
        };
        let mut printer = Printer::new(self.format, true, self.evidence);
        for id in ids {
            let request = ActOnAlarmRequest { id: id.clone(), ..asked.clone() };
            let done = self.server.answer(client.act_on_alarm(request).await)?;
            printer.write(io::stdout(), done.alarm.as_slice())?;
        }
        Ok(())
    }
}
