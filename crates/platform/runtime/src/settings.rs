//! The installation's settings, such as its number of partitions, which are stored in NATS.
//!
//! Each setting is stored as plain text, and again as a copy with a checksum. If another NATS
//! client overwrites either subject, the damage is detected and the other value still holds.

use std::collections::BTreeMap;
use std::sync::{MutexGuard, PoisonError};

use anyhow::bail;
use portent_bus::{BusError, BusResult, KvEntry};
use xxhash_rust::xxh3::xxh3_64;

use crate::platform::Platform;

/// The name of the setting for the clock mode, whose value is `live` or `replay`.
pub const CLOCK: &str = "clock";
/// The setting with the key field, which names an event's entity. Empty if there is none.
pub const KEY_FIELD: &str = "key-field";

/// The setting with the installation's random name.
pub(crate) const INSTALLATION: &str = "installation";
/// The setting with the installation's creation time and name. If two processes disagree, the
/// lesser (older) value wins.
pub(crate) const CREATION: &str = "founding";
/// The setting with the number of partitions.
pub(crate) const PARTITIONS: &str = "partitions";
/// The setting with an offset that is added to a message's sequence when ids are made from it, so
/// that a restored installation reuses no id.
pub(crate) const ID_BASE: &str = "id-base";

/// The key of a setting's [entry](Platform::kv_entry).
pub(crate) fn key_of(name: &str) -> String {
    format!("setting.{name}")
}

fn with_checksum(value: &str) -> String {
    format!("{:016x} {value}", xxh3_64(value.as_bytes()))
}

/// The two key-value entries that store one setting, each with the text that was read from it.
struct StoredSetting {
    /// The entry that holds just the value.
    plain: (KvEntry, Option<String>),
    /// The entry that holds a checksum and the value.
    copy: (KvEntry, Option<String>),
}

impl StoredSetting {
    /// The setting's value: from the checksummed copy if that is intact, or else from the plain
    /// entry, which is all that older releases stored. `None` if there is neither.
    fn value(&self) -> Option<&str> {
        self.copied().or(self.plain.1.as_deref())
    }

    /// The value in the checksummed copy. `None` if the copy is missing or its checksum is wrong.
    fn copied(&self) -> Option<&str> {
        let copy = self.copy.1.as_deref()?;
        copy.split_once(' ').map(|(_, value)| value).filter(|value| with_checksum(value) == copy)
    }

    /// Stores `value` in both entries, skipping any that already has it. The checksummed copy is
    /// written first, as it takes precedence.
    async fn write(self, value: &str) -> BusResult<()> {
        let entries = [(self.copy, with_checksum(value)), (self.plain, value.to_owned())];
        for ((mut entry, found), wanted) in entries {
            if found.as_ref() != Some(&wanted) {
                entry.write(wanted.into()).await?;
            }
        }
        Ok(())
    }
}

impl Platform {
    /// Reads a setting, first storing `given` or else `default` if it has no value yet. It is an
    /// error if `given` differs from the stored value. `name` is also the name of the setting's
    /// flag.
    pub async fn init_setting(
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

    /// A setting's value. `None` if no process has [initialised](Self::init_setting) it.
    pub async fn setting(&self, name: &str) -> BusResult<Option<String>> {
        let value = self.read_setting(name).await?.value().map(str::to_owned);
        if let Some(value) = &value {
            self.known_settings().entry(name.to_owned()).or_insert_with(|| value.clone());
        }
        Ok(value)
    }

    /// Writes `known` back if a setting is missing or damaged. If a valid value is stored,
    /// `choose(stored, known)` picks between the two. Returns the resulting value.
    pub(crate) async fn repair_setting(
        &self,
        name: &str,
        known: &str,
        choose: impl for<'a> Fn(&'a str, &'a str) -> &'a str,
    ) -> BusResult<String> {
        loop {
            let stored = self.read_setting(name).await?;
            let valid = if stored.copy.1.is_some() { stored.copied() } else { stored.value() };
            let value = valid.map_or(known, |valid| choose(valid, known)).to_owned();
            match stored.write(&value).await {
                Err(BusError::Conflict) => {}
                Ok(()) | Err(BusError::Full(_)) => return Ok(value),
                Err(error) => return Err(error),
            }
        }
    }

    /// Overwrites a setting. No component may be running.
    pub(crate) async fn store_setting(&self, name: &str, value: &str) -> BusResult<()> {
        self.read_setting(name).await?.write(value).await
    }

    /// The settings read so far, kept so that they can be restored if NATS loses them.
    pub(crate) fn known_settings(&self) -> MutexGuard<'_, BTreeMap<String, String>> {
        self.settings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn read_setting(&self, name: &str) -> BusResult<StoredSetting> {
        let read = async |key: String| {
            let mut entry = self.kv_entry(&key);
            let text = entry.read().await?.map(|it| String::from_utf8_lossy(&it).into_owned());
            Ok::<_, BusError>((entry, text))
        };
        let plain = read(key_of(name)).await?;
        Ok(StoredSetting { plain, copy: read(key_of(&format!("{name}-copy"))).await? })
    }
}
