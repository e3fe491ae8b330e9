//! Tests of storing versions of rule sets and the catalog in the log of changes.

use futures_util::FutureExt;
use portent_proto::console::v1::{
    ApplyCatalogRequest, ApplyRuleSetRequest, Draft, Laggard, RemoveRuleSetRequest,
};
use portent_proto::control::v1::{Applied, Catalog};
use portent_runtime::PlatformOptions;
use tonic::Code;

use super::*;
use crate::catalog::Catalogs;
use crate::rules::Rules;
use crate::testing::{LostAnswer, followed_changes, installation, publish, publish_malformed};

/// Options that wait this long for a change to take effect.
fn waiting(wait_ms: u32) -> ChangeOptions {
    ChangeOptions { wait_ms: Some(wait_ms), ..ChangeOptions::default() }
}

/// Stores `source` as the catalog's next version.
async fn commit(changes: &Changes, source: &str, wait_ms: u32) -> Receipt {
    let content = Kind::Catalog(Catalog { version: 0, source: source.to_owned() });
    changes.commit(content, waiting(wait_ms), Default::default(), |_| Ok(())).await.unwrap()
}

#[tokio::test]
async fn a_write_whose_acknowledgement_is_lost_stores_exactly_one_version() {
    for (is_stored, has_rival, expected) in
        [(true, false, 1), (false, false, 1), (true, true, 1), (false, true, 2)]
    {
        let (platform, bus) = installation().await;
        let (ours, theirs) = (followed_changes(&platform), followed_changes(&platform));
        let meanwhile = async move {
            if has_rival {
                commit(&theirs, "theirs", 0).await;
            }
        };
        *bus.lost_answer.lock().unwrap() =
            Some(LostAnswer { is_stored, meanwhile: meanwhile.boxed() });

        let receipt = commit(&ours, "ours", 0).await;
        assert_eq!((receipt.version.unwrap().number, receipt.unchanged), (expected, false));
        let stored = platform.bus().usage("control").await.unwrap().last_sequence;
        assert_eq!(stored, 1 + u64::from(has_rival));
    }
}

#[tokio::test]
async fn a_malformed_message_blocks_no_later_change() {
    let (platform, _) = installation().await;
    let changes = followed_changes(&platform);
    commit(&changes, "first", 0).await;
    publish_malformed(&platform, CHANGES, 1).await;
    let version = commit(&changes, "second", 0).await.version.unwrap();
    assert_eq!((version.number, version.change), (2, 2));
}

#[tokio::test]
async fn a_change_waits_for_every_partition_of_both_stages() {
    let (platform, _) = installation().await;
    let changes = followed_changes(&platform);
    commit(&changes, "first", 0).await;
    commit(&changes, "second", 0).await;
    for stage in ["matcher", "matcher-shared"] {
        for partition in 0..platform.partitions() {
            let change = if (stage, partition) == ("matcher-shared", 5) { 1 } else { 2 };
            let applied = Applied { change, ..Applied::default() };
            publish(&platform, &format!("applied.{stage}.{partition}"), applied).await;
        }
    }
    let laggard = Laggard { stage: "matcher-shared".to_owned(), partitions: vec![5] };
    assert_eq!(commit(&changes, "second", 50).await.behind, [laggard]);

    let catching_up =
        publish(&platform, "applied.matcher-shared.5", Applied { change: 3, ..Applied::default() });
    let (receipt, _) = tokio::join!(commit(&changes, "second", 60_000), catching_up);
    assert!(receipt.unchanged && receipt.behind.is_empty());
}

#[tokio::test]
async fn a_removed_set_makes_room_for_another() {
    let (platform, _) = installation().await;
    let rules = Rules { changes: followed_changes(&platform), platform, follows_files: false };
    let apply = |name: usize, ty: &str| {
        let draft =
            Some(Draft { source: format!("create schema {ty}(x int);"), ..Draft::default() });
        let name = name.to_string();
        let request =
            ApplyRuleSetRequest { name, draft, options: Some(waiting(0)), base_version: None };
        rules.apply(request, Default::default())
    };
    for name in 0..256 {
        apply(name, "A").await.unwrap();
    }
    assert_eq!(apply(256, "A").await.unwrap_err().code(), Code::ResourceExhausted);
    apply(7, "B").await.unwrap();
    let removal = RemoveRuleSetRequest { name: "7".to_owned(), options: Some(waiting(0)) };
    rules.remove(removal, Default::default()).await.unwrap();
    apply(256, "A").await.unwrap();
}

#[tokio::test]
async fn an_edit_of_an_outdated_catalog_is_refused() {
    let (platform, _) = installation().await;
    let catalogs = Catalogs::new(platform.clone(), followed_changes(&platform), false);
    let apply = |edit: &str, base| {
        let source = format!("version = 1 # {edit}");
        let request =
            ApplyCatalogRequest { source, base_version: Some(base), options: Some(waiting(0)) };
        catalogs.apply(request, Default::default())
    };
    apply("one", 0).await.unwrap();
    assert_eq!(apply("another", 0).await.unwrap_err().code(), Code::Aborted);
    apply("another", 1).await.unwrap();
}

#[tokio::test]
async fn old_large_versions_make_room_for_new_ones() {
    let mut options = PlatformOptions::default();
    options.stream_bytes = 1 << 20;
    let bus = std::sync::Arc::new(portent_bus::Memory::default());
    let platform = Platform::open(bus, &options, Default::default()).await.unwrap();
    let (changes, text) =
        (followed_changes(&platform), |version: u64| format!("{version}").repeat(3 << 20));
    for version in 1..=7 {
        commit(&changes, &text(version), 0).await;
        let applied = Applied { change: version, ..Applied::default() };
        publish(&platform, "applied.matcher.0", applied).await;
    }
    // Four versions of 3 MiB stay: the latest two, and the two that fit in a sixteenth of the
    // stream `blobs`, whose limit is 128 MiB.
    assert_eq!(platform.bus().usage("blobs").await.unwrap().bytes >> 20, 12);
    let read = async |changes: &Changes, version| {
        let revision = changes.query(|index| index.find(&Document::Catalog, version)).await?;
        changes.content(&revision).await.map(drop)
    };
    assert_eq!(read(&changes, 3).await.unwrap_err().code(), Code::DataLoss);
    let restarted = followed_changes(&platform);
    read(&restarted, 4).await.unwrap();
    assert_eq!(commit(&restarted, "small", 0).await.version.unwrap().number, 8);
}
