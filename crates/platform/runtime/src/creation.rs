//! Creates an installation's streams and settings: at the first start, and when NATS comes back
//! without them.

use std::cmp::max_by_key;
use std::time::Duration;

use anyhow::ensure;
use portent_bus::{Bus, BusError, BusResult, retry_while_unavailable};

use crate::platform::{Platform, PlatformOptions};
use crate::settings::{CREATION, ID_BASE, INSTALLATION, key_of};
use crate::streams::{self, STATE};

/// How often a process checks that NATS still has the installation.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// All streams are verified once in this many checks, as some have no reader to notice their loss.
const FULL_CHECK_EVERY: u64 = 15;

/// Creates the streams that are missing. If NATS refuses at the installation's first start, deletes
/// the empty streams and tries once more. A second refusal deletes them again, so that they do not
/// keep storage reserved.
pub(crate) async fn create_streams(bus: &dyn Bus, options: &PlatformOptions) -> BusResult<()> {
    let Err(refusal) = create_missing_streams(bus, options).await else { return Ok(()) };
    if bus.usage(STATE.name).await.is_ok_and(|usage| usage.last_sequence > 0) {
        return Err(refusal);
    }
    // An earlier start may have created larger streams, which use up the NATS account's storage. So
    // delete the unused streams and try again.
    let second_try = match delete_unused_streams(bus).await {
        Ok(()) => create_missing_streams(bus, options).await,
        Err(_) => Err(refusal),
    };
    let Err(refusal) = second_try else { return Ok(()) };
    let sizes = streams::ALL.map(|stream| stream.spec(options.stream_bytes).max_bytes);
    let mebibytes = sizes.iter().sum::<u64>() >> 20;
    let hint = match delete_unused_streams(bus).await {
        Ok(()) => "",
        Err(_) => ", and delete the empty streams that this user could create but not delete",
    };
    Err(BusError::Refused(format!(
        "{refusal}; all streams need {mebibytes} MiB, so give NATS more room or lower \
         --stream-size{hint}"
    )))
}

async fn create_missing_streams(bus: &dyn Bus, options: &PlatformOptions) -> BusResult<()> {
    for stream in streams::ALL {
        retry_while_unavailable(|| bus.create(stream.spec(options.stream_bytes))).await?;
    }
    Ok(())
}

async fn delete_unused_streams(bus: &dyn Bus) -> BusResult<()> {
    for stream in streams::ALL {
        bus.delete_unused(stream.name).await?;
    }
    Ok(())
}

impl Platform {
    /// Recreates the streams and settings whenever NATS loses them, and reports that loss. The
    /// stages go on with their state in memory. Also repairs settings that another NATS client has
    /// overwritten.
    ///
    /// Returns an error if this process's settings disagree with the recreated installation's.
    pub async fn keep_repaired(&self, options: &PlatformOptions) -> anyhow::Result<()> {
        let subject = format!("{}.{}", STATE.name, key_of(CREATION));
        let creation = self.known_settings().get(CREATION).cloned().unwrap_or_default();
        for round in 0_u64.. {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let found = self.bus().last(&subject).await.ok().flatten();
            let seems_intact =
                found.is_some_and(|it| it.payload == creation) && self.bus().stalls().is_empty();
            if seems_intact && !round.is_multiple_of(FULL_CHECK_EVERY) {
                continue;
            }
            if let Err(error) = create_missing_streams(&**self.bus(), options).await {
                self.health().mark_unready_for("streams", &error.to_string(), 2 * CHECK_INTERVAL);
                continue;
            }
            let is_lost = self.setting(CREATION).await?.is_none_or(|stored| stored > creation);
            self.repair_settings(&creation, is_lost).await?;
            if is_lost {
                let symptom =
                    "NATS has come back empty, without the rules, the catalog or any past";
                self.report_loss("platform", symptom, self.possible_loss(STATE.name, 0)).await?;
            }
        }
        Ok(())
    }

    /// Writes back the settings that this process knows.
    ///
    /// A process that started while NATS was empty will have created a second installation. The
    /// older installation wins, since MQTT brokers and destinations know it by its name.
    /// [`CREATION`] is written after the other settings (except the name, which it includes), so a
    /// process that finds it also finds the others.
    async fn repair_settings(&self, creation: &str, is_lost: bool) -> anyhow::Result<()> {
        let mut given = self.known_settings().clone();
        let id_base = given.remove(ID_BASE).unwrap_or_default();
        given.retain(|name, _| ![CREATION, INSTALLATION].contains(&&**name));
        for (name, known) in given {
            let stored = self
                .repair_setting(&name, &known, |stored, known| if is_lost { known } else { stored })
                .await?;
            ensure!(
                stored == known,
                "the installation now has {stored:?} for {name}, not {known:?}, as after NATS has \
                 lost it; start this process again, with flags that agree"
            );
        }
        // Keep the greater of the stored and the remembered `ID_BASE`, the offset that prevents the
        // reuse of ids. Both are decimal text, so compare by length and then by digits.
        self.repair_setting(ID_BASE, &id_base, |a, b| max_by_key(a, b, |it| (it.len(), *it)))
            .await?;
        ensure!(
            self.repair_setting(CREATION, creation, |a, b| a.min(b)).await? == creation,
            "NATS had lost the installation when this process started, and others have now put it \
             back; start it again"
        );
        self.repair_setting(INSTALLATION, self.installation(), |_, known| known).await?;
        Ok(())
    }
}
