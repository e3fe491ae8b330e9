//! What the first process fixes for a whole installation, such as its partitions.
//!
//! Each setting is plain text, and has a copy with a checksum. So a stranger's message on either
//! subject is known for what it is, and the other still holds.

use std::collections::BTreeMap;
use std::sync::{MutexGuard, PoisonError};

use anyhow::bail;
use portent_bus::{BusError, Record};
use xxhash_rust::xxh3::xxh3_64;

use crate::Platform;

/// The setting that is `live` or `replay`.
pub const CLOCK: &str = "clock";
/// The setting that names the field which holds an event's entity. It is empty if none does.
pub const KEY_FIELD: &str = "key-field";

pub(crate) const INSTALLATION: &str = "installation";
/// The setting with the time of founding and the name. Of two, the lesser is the installation's.
pub(crate) const FOUNDING: &str = "founding";
pub(crate) const PARTITIONS: &str = "partitions";
/// The setting that is added to sequences in ids, so that those of a restored installation are new.
pub(crate) const ID_BASE: &str = "id-base";

/// The key of a setting's [record](Platform::record).
pub(crate) fn key_of(name: &str) -> String {
    format!("setting.{name}")
}

fn with_checksum(value: &str) -> String {
    format!("{:016x} {value}", xxh3_64(value.as_bytes()))
}

/// A setting's two records, as they have been read.
struct Stored {
    plain: (Record, Option<String>),
    copy: (Record, Option<String>),
}

impl Stored {
    /// Format 1 has no copies.
    fn value(&self) -> Option<&str> {
        self.copied().or(self.plain.1.as_deref())
    }

    fn copied(&self) -> Option<&str> {
        let copy = self.copy.1.as_deref()?;
        copy.split_once(' ').map(|(_, value)| value).filter(|value| with_checksum(value) == copy)
    }

    /// Writes whichever says something else. The copy is first, as it has the last word.
    async fn write(self, value: &str) -> Result<(), BusError> {
        for ((mut record, found), wanted) in
            [(self.copy, with_checksum(value)), (self.plain, value.to_owned())]
        {
            if found.as_ref() != Some(&wanted) {
                record.write(wanted.into()).await?;
            }
        }
        Ok(())
    }
}

impl Platform {
    /// A setting that the first process to need it fixes for good, as `given` or else `default`.
    /// It is an error to give another value later. `name` is that of its flag.
    pub async fn settle(
        &self,
        name: &str,
        given: Option<&str>,
        default: &str,
    ) -> anyhow::Result<String> {
        loop {
            let stored = self.read_setting(name).await?;
            let value = stored.value().or(given).unwrap_or(default).to_owned();
            if let Some(given) = given.filter(|given| *given != value) {
                let remedy = match name {
                    PARTITIONS => "change it with `portent repartition`",
                    _ => "start another installation with --prefix",
                };
                bail!(
                    "--{name} is {given:?}, but this installation was started with {value:?}; \
                     leave the flag out, or {remedy}"
                );
            }
            if stored.value().is_none() {
                match stored.write(&value).await {
                    Err(BusError::Conflict) => continue,
                    written => written?,
                }
            }
            self.known_settings().entry(name.to_owned()).or_insert_with(|| value.clone());
            return Ok(value);
        }
    }

    /// A setting, if any process has [settled](Self::settle) it.
    pub async fn setting(&self, name: &str) -> Result<Option<String>, BusError> {
        let value = self.read_setting(name).await?.value().map(str::to_owned);
        if let Some(value) = &value {
            self.known_settings().entry(name.to_owned()).or_insert_with(|| value.clone());
        }
        Ok(value)
    }

    /// For a process that knows a setting. It puts back what is missing or written over, and returns
    /// the value that holds. Where a sound one is stored, `choose` is given that and the known one.
    pub(crate) async fn mend_setting(
        &self,
        name: &str,
        known: &str,
        choose: impl for<'a> Fn(&'a str, &'a str) -> &'a str,
    ) -> Result<String, BusError> {
        loop {
            let stored = self.read_setting(name).await?;
            let sound = if stored.copy.1.is_some() { stored.copied() } else { stored.value() };
            let value = sound.map_or(known, |sound| choose(sound, known)).to_owned();
            match stored.write(&value).await {
                Err(BusError::Conflict) => {}
                Ok(()) | Err(BusError::Full(_)) => return Ok(value),
                Err(error) => return Err(error),
            }
        }
    }

    /// For when no component runs.
    pub(crate) async fn store_setting(&self, name: &str, value: &str) -> Result<(), BusError> {
        self.read_setting(name).await?.write(value).await
    }

    /// Those that have been read, in case NATS loses them.
    pub(crate) fn known_settings(&self) -> MutexGuard<'_, BTreeMap<String, String>> {
        self.settings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn read_setting(&self, name: &str) -> Result<Stored, BusError> {
        let read = async |key: String| {
            let mut record = self.record(&key);
            let text = record.read().await?.map(|it| String::from_utf8_lossy(&it).into_owned());
            Ok::<_, BusError>((record, text))
        };
        let plain = read(key_of(name)).await?;
        Ok(Stored { plain, copy: read(key_of(&format!("{name}-copy"))).await? })
    }
}
