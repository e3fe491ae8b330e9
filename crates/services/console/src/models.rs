//! The API's calls on forecast models. They read models from the predictor's checkpoints, and
//! import a model by appending it to the predictor's input stream.

use portent_bus::MAX_PAYLOAD_BYTES;
use portent_forecast::ForecastMethod;
use portent_forecast::model::Model;
use portent_proto::console::v1::*;
use portent_proto::progress::v1::{ProgressLog, WarmUp};
use portent_proto::state::v1::{PredictorState, RuleModel};
use portent_runtime::Platform;
use portent_runtime::streams::{PREDICTOR, PROGRESS, predictor_partition_of};
use prost::Message;
use tonic::{Result, Status};

use crate::history::matches_filter;
use crate::limits;
use crate::rules::{Rules, program_of};
use crate::status::with_timeout;

/// The models of this set and rule in a partition's checkpoint. An empty name matches any.
async fn stored_models(
    platform: &Platform,
    partition: u32,
    set: &str,
    rule: &str,
) -> Result<Vec<RuleModel>> {
    let saved = with_timeout(platform.saved_state(PREDICTOR, partition)).await?;
    let mut models =
        PredictorState::decode(saved).map_err(|e| Status::data_loss(e.to_string()))?.rules;

    models.retain(|model| {
        let own = model.rule.as_ref();
        own.is_some_and(|own| matches_filter(&own.rule_set, set) && matches_filter(&own.name, rule))
    });
    Ok(models)
}

/// Lists how well the forecasts of each requested rule have scored.
pub(crate) async fn scorecards(
    platform: &Platform,
    ListScorecardsRequest { rule_set, rule }: ListScorecardsRequest,
) -> Result<ListScorecardsResponse> {
    // Keep one scorecard for each rule. While a rule is being replaced it has two models. The newer
    // comes last, so its scorecard overwrites the older one's.
    let mut found = std::collections::BTreeMap::new();
    for partition in 0..platform.partitions() {
        let models = stored_models(platform, partition, &rule_set, &rule).await?;
        let cards = models.into_iter().filter_map(|model| model.scorecard);
        found.extend(cards.map(|card| ((card.rule_set.clone(), card.rule.clone()), card)));
    }
    Ok(ListScorecardsResponse { scorecards: found.into_values().collect() })
}

pub(crate) async fn export(
    platform: &Platform,
    ExportModelRequest { rule_set, rule }: ExportModelRequest,
) -> Result<ExportModelResponse> {
    if rule_set.is_empty() || rule.is_empty() {
        return Err(Status::invalid_argument("name both the set and the rule"));
    }
    let partition = predictor_partition_of(&rule_set, &rule, platform.partitions());
    let saved = stored_models(platform, partition, &rule_set, &rule).await?.pop();
    let saved =
        saved.ok_or_else(|| Status::not_found(format!("there is no model of `{rule}` yet")))?;
    limits::run_check(move || {
        let mut model =
            Model::new(saved.rule.unwrap_or_default().outline(), ForecastMethod::Learned, true);
        model.restore(&saved.model).map_err(|error| Status::data_loss(error.to_string()))?;
        Ok(ExportModelResponse { knowledge: model.export().into() })
    })
    .await?
}

pub(crate) async fn import(
    rules: &Rules,
    ImportModelRequest { rule_set, rule, knowledge }: ImportModelRequest,
) -> Result<ImportModelResponse> {
    let present = rules.get(GetRuleSetRequest { name: rule_set.clone(), version: 0 }).await?;
    let rule_set_version = present.rule_set.as_ref().map_or(0, |set| set.version);
    let warm_up = WarmUp { rule_set, rule, knowledge, rule_set_version };
    let warm_up = limits::run_check(move || {
        let set = present.rule_set.unwrap_or_default();
        let program = program_of(&set);
        let name = &warm_up.rule;
        let mut plans = program.iter().flat_map(|program| program.rules());
        let forecast = plans.find(|plan| plan.name == *name).and_then(|plan| plan.forecast());
        let unknown =
            || Status::not_found(format!("the set has no rule `{name}` that is forecast"));
        Model::new(forecast.ok_or_else(unknown)?.outline.clone(), ForecastMethod::Learned, true)
            .import(&warm_up.knowledge)
            .map_err(|error| Status::invalid_argument(format!("for `{name}`, {error}")))?;
        Ok::<_, Status>(warm_up)
    })
    .await??;

    let platform = &rules.platform;
    let partition = predictor_partition_of(&warm_up.rule_set, &warm_up.rule, platform.partitions());
    let subject = PROGRESS.subject(partition, "console");
    let log = ProgressLog { warm_ups: vec![warm_up], ..ProgressLog::default() };
    if log.encoded_len() > MAX_PAYLOAD_BYTES {
        let most = MAX_PAYLOAD_BYTES >> 10;
        return Err(Status::resource_exhausted(format!("a model may have {most} KiB at most")));
    }
    with_timeout(platform.append_once(&subject, log.encode_to_vec().into())).await?;
    Ok(ImportModelResponse {})
}
