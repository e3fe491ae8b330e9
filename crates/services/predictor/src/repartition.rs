//! Redistributes the predictor's state when the number of partitions changes. Each model moves to
//! its rule's new partition without being split.

use bytes::Bytes;
use portent_proto::state::v1::PredictorState;
use portent_runtime::streams::predictor_partition_of;
use prost::Message;

/// Converts the old partitions' checkpoints into checkpoints for `partitions` new partitions.
pub(crate) fn redistribute(saved: Vec<Bytes>, partitions: u32) -> anyhow::Result<Vec<Vec<u8>>> {
    let mut targets = vec![PredictorState::default(); partitions as usize];
    let target_of = |set: &str, rule: &str| predictor_partition_of(set, rule, partitions) as usize;
    for saved in saved {
        let PredictorState { rules, warm_ups, cascades, early_feeds, removals } =
            PredictorState::decode(saved)?;
        for mut model in rules {
            // Drop the watermarks and clocks, which belong to matcher partitions that no longer
            // exist.
            model.watermarks.clear();
            model.clocks.clear();
            let rule = model.rule.clone().unwrap_or_default();
            targets[target_of(&rule.rule_set, &rule.name)].rules.push(model);
        }
        for warm_up in warm_ups {
            targets[target_of(&warm_up.rule_set, &warm_up.rule)].warm_ups.push(warm_up);
        }
        for cascade in cascades {
            let set = cascade.rule_set.as_ref().map_or("", |set| &set.name);
            targets[target_of(set, "")].cascades.push(cascade);
        }
        for (set, version) in removals {
            targets[target_of(&set, "")].removals.insert(set, version);
        }
        for feeds in early_feeds {
            targets[target_of(&feeds.rule_set, "")].early_feeds.push(feeds);
        }
    }
    Ok(targets.iter().map(Message::encode_to_vec).collect())
}
