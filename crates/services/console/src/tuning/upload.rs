//! Reads users' files of events and of labels.

use std::fmt::Display;
use std::io::Cursor;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use portent_catalog::{Catalog, Enricher};
use portent_convert::label_message;
use portent_event::{Readings, Timestamp};
use portent_formats::{BadLine, Hint, Problem, ReadError, ReadOptions, ReadingReader, Setting};
use portent_proto::console::v1::File;
use portent_proto::tuning::v1::Label;
use portent_tune::{Labels, RuleSet};
use tonic::metadata::MetadataValue;
use tonic::{Result, Status};

use super::capture::MAX_EVENTS;

/// The largest file of events or labels that the API takes.
pub const MAX_FILE_BYTES: usize = 32 << 20;

/// The gRPC metadata key of an error about an uploaded file. Its value names the setting (a field
/// of [`File`]) that would solve the problem.
pub const FILE_FIELD_KEY: &str = "portent-file-field";

/// The limit on an uploaded file's rows and values, counted together. The size limit is not enough,
/// since a small compressed file may unpack to any size.
const MAX_ROWS_AND_VALUES: usize = 24_000_000;
/// The most unreadable lines that an upload may skip.
const MAX_BAD_LINES: usize = 10_000;
const READ_TIME_LIMIT: Duration = Duration::from_secs(120);

/// Reads a file's events in time order, as the rules would see them. Also returns warnings.
pub(super) fn events(
    file: File,
    key_field: &str,
    catalog: Arc<Catalog>,
    skips_bad_lines: bool,
) -> Result<(Readings, Vec<String>)> {
    let mut options = options(&file)?;
    (options.sort, options.sort_limit) = (true, Some(MAX_ROWS_AND_VALUES));
    options.key_field = Some(key_field.to_owned()).filter(|field| !field.is_empty());
    let mut reader = ReadingReader::new(Cursor::new(file.content), &options);
    let (mut enricher, mut events) = (Enricher::new(catalog), Readings::default());
    let mut readings = Readings::default();
    let mut bad_lines = vec![];
    let mut skipped = vec![];
    let started = Instant::now();
    while reader.read(&mut readings, &mut bad_lines).map_err(unreadable)? {
        skipped.append(&mut bad_lines);
        match skipped.first() {
            Some(BadLine { line, problem, .. })
                if !skips_bad_lines || skipped.len() > MAX_BAD_LINES =>
            {
                return Err(refusal(Some(*line), problem));
            }
            _ => enricher.apply(&readings, &mut events, &mut Vec::new()),
        }
        if events.len() > MAX_EVENTS || started.elapsed() > READ_TIME_LIMIT {
            let message = format!("the file is too large; a data set may have {MAX_EVENTS} events");
            return Err(Status::resource_exhausted(message));
        }
    }
    if events.iter().all(|(event, _)| event.shape.is_none()) {
        return Err(Status::invalid_argument("the file has no events"));
    }
    let mut warnings =
        Vec::from_iter(reader.take_warnings().iter().map(|it| it.to_message(hint_text)));
    warnings.extend(skipped.first().map(|BadLine { line, problem, .. }| {
        let reason = problem.to_message(hint_text);
        format!("bad lines were skipped: {}, starting with line {line}: {reason}", skipped.len())
    }));
    if !key_field.is_empty() && events.iter().all(|(event, _)| event.entity.is_empty()) {
        warnings.push(format!("the file has no `{key_field}`, so its events share one entity"));
    }
    Ok((events, warnings))
}

/// Reads a file's labels. Also returns warnings.
pub(super) fn labels(file: File, key_field: String) -> Result<(Vec<Label>, Vec<String>)> {
    // The label reader takes a rule set, from which it finds the entity's column. A data set has no
    // rules, so pass an empty set with just the key field.
    let mut settings = portent_epl::Options::default();
    settings.key_field = Some(key_field).filter(|field| !field.is_empty());
    let options = options(&file)?;
    let read = RuleSet::new("", &settings)
        .and_then(|rules| Labels::read(Cursor::new(file.content), &rules, &options));
    match read {
        Ok(read) => Ok((read.items.into_iter().map(label_message).collect(), read.warnings)),
        Err(portent_tune::Error::LabelFile(cause)) => Err(unreadable(cause)),
        Err(other) => Err(Status::invalid_argument(other.to_string())),
    }
}

/// The status for a file that cannot be read.
fn unreadable(error: ReadError) -> Status {
    refusal(error.line(), error.problem())
}

/// The status for a problem in a file, which names the setting that would solve it, if any.
fn refusal(line: Option<u64>, problem: &Problem) -> Status {
    let place = line.map(|line| format!("line {line}: ")).unwrap_or_default();
    let mut status = Status::invalid_argument(place + &problem.to_message(hint_text));
    if let Some((field, _)) = problem.hint.and_then(|hint| field_of(hint.setting)) {
        status.metadata_mut().insert(FILE_FIELD_KEY, MetadataValue::from_static(field));
    }
    status
}

/// A setting's field name in the API, and its caption on the page. `None` for sorting and mappings:
/// an upload is always sorted, and has no mapping.
fn field_of(setting: Setting) -> Option<(&'static str, &'static str)> {
    Some(match setting {
        Setting::TimeField => ("time_field", "time field"),
        Setting::TimeUnit => ("time_unit", "time unit"),
        Setting::TimeZone => ("time_zone", "time zone"),
        Setting::TypeField => ("type_field", "type field"),
        Setting::DateOrder => ("date_order", "date order"),
        Setting::DecimalMark => ("decimal", "decimal mark"),
        Setting::RepeatedHour => ("repeated_hour", "repeated hour"),
        Setting::Sort | Setting::Source => return None,
    })
}

/// Formats a file reader's hint as advice to the user, such as "set the time unit to s or ms".
fn hint_text(Hint { setting, choices }: Hint) -> String {
    match (field_of(setting), choices) {
        (None, _) => "correct the file".to_owned(),
        (Some((_, caption)), []) => format!("say which the {caption} is"),
        (Some((_, caption)), _) => format!("set the {caption} to {}", choices.join(" or ")),
    }
}

/// Checks a file's size, and parses its settings into options for reading it.
fn options(file: &File) -> Result<ReadOptions> {
    if file.content.len() > MAX_FILE_BYTES {
        let most = MAX_FILE_BYTES >> 20;
        return Err(Status::resource_exhausted(format!("a file may have {most} MiB; gzip it")));
    }
    let mut options = ReadOptions::default();
    options.time_field = parse_setting("the time field", &file.time_field)?;
    options.time_unit = parse_setting("the time unit", &file.time_unit)?;
    options.time_zone = parse_setting("the time zone", &file.time_zone)?;
    options.type_field = parse_setting("the type field", &file.type_field)?;
    options.date_order = parse_setting("the date order", &file.date_order)?;
    options.decimal_mark = parse_setting("the decimal mark", &file.decimal)?;
    options.repeated_hour = parse_setting("the repeated hour", &file.repeated_hour)?;
    options.now = Some(Timestamp::from_millis(portent_bus::now_ms()));
    Ok(options)
}

/// Parses one setting of a file. `None` if it is blank. `name` is for the error message.
fn parse_setting<T: FromStr<Err: Display>>(name: &str, text: &str) -> Result<Option<T>> {
    let parsed = Some(text.trim()).filter(|text| !text.is_empty()).map(str::parse).transpose();
    parsed.map_err(|error| Status::invalid_argument(format!("{name}: {error}")))
}
