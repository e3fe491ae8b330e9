//! `ConsoleService`: hands each call to the module that answers it.

use futures_util::stream::BoxStream;
use portent_access::Admission;
use portent_proto::console::v1::console_service_server::ConsoleService;
use portent_proto::console::v1::*;
use tonic::{Request, Result, Status};

use crate::replica::{Answer, Console, impl_service};
use crate::roles::Authorship;
use crate::watch::Watch;
use crate::{alarms, history, matches, models, resend, why};

impl_service!(ConsoleService, |console, request, by| {
    validate_rule_set(ValidateRuleSetRequest) -> ValidateRuleSetResponse:
        console.rules.validate(request);
    apply_rule_set(ApplyRuleSetRequest) -> ApplyRuleSetResponse: console.rules.apply(request, by);
    roll_back_rule_set(RollBackRuleSetRequest) -> RollBackRuleSetResponse:
        console.rules.roll_back(request, by);
    resume_rule_set(ResumeRuleSetRequest) -> ResumeRuleSetResponse:
        console.rules.resume(request, by);
    list_limited_rules(ListLimitedRulesRequest) -> ListLimitedRulesResponse:
        console.rules.list_limited(request);
    remove_rule_set(RemoveRuleSetRequest) -> RemoveRuleSetResponse:
        console.rules.remove(request, by);
    list_rule_sets(ListRuleSetsRequest) -> ListRuleSetsResponse: console.rules.list(request);
    get_rule_set(GetRuleSetRequest) -> GetRuleSetResponse: console.rules.get(request);
    list_rule_set_versions(ListRuleSetVersionsRequest) -> ListRuleSetVersionsResponse:
        console.rules.versions(request);
    apply_catalog(ApplyCatalogRequest) -> ApplyCatalogResponse:
        console.catalogs.apply(request, by);
    roll_back_catalog(RollBackCatalogRequest) -> RollBackCatalogResponse:
        console.catalogs.roll_back(request, by);
    get_catalog(GetCatalogRequest) -> GetCatalogResponse: console.catalogs.get(request);
    list_catalog_versions(ListCatalogVersionsRequest) -> ListCatalogVersionsResponse:
        console.catalogs.versions(request);
    list_unknown_devices(ListUnknownDevicesRequest) -> ListUnknownDevicesResponse:
        console.catalogs.unknown_devices(request);
    list_alarms(ListAlarmsRequest) -> ListAlarmsResponse: alarms::list(&console.platform, request);
    act_on_alarm(ActOnAlarmRequest) -> ActOnAlarmResponse:
        alarms::act(&console.platform, request, by.author);
    resend_alarms(ResendAlarmsRequest) -> ResendAlarmsResponse:
        resend::request_resend(&console.platform, request);
    ask_why(AskWhyRequest) -> AskWhyResponse: async {
        let _permit = console.why_queries.try_acquire()?;
        why::explain(&console.rules, request).await
    };
    list_matches(ListMatchesRequest) -> ListMatchesResponse:
        matches::list(&console.platform, request);
    list_dead_letters(ListDeadLettersRequest) -> ListDeadLettersResponse:
        history::dead_letters(&console.platform, request);
    list_scorecards(ListScorecardsRequest) -> ListScorecardsResponse:
        models::scorecards(&console.platform, request);
    export_model(ExportModelRequest) -> ExportModelResponse:
        models::export(&console.platform, request);
    import_model(ImportModelRequest) -> ImportModelResponse:
        models::import(&console.rules, request);
} with {
    type WatchStream = BoxStream<'static, Result<WatchResponse>>;

    async fn watch(&self, request: Request<WatchRequest>) -> Answer<Self::WatchStream> {
        self.answer("Watch", async {
let permit = self.watches.try_acquire()?;
let shutdown = self.platform.shutdown().clone();
            let admission = Admission::of(&request)?;
            let mut watch = Watch::open(&self.platform, request.into_inner()).await?;
            let responses = async_stream::try_stream! {
                let _permit = permit;
                yield watch.with_cursor(WatchResponse::default());
                while let Some(response) = shutdown.run_until_cancelled(watch.next()).await {
                    yield response?;
                }
                Err(Status::unavailable("the console is stopping"))?;
            };
            Ok(admission.until_revoked(Box::pin(responses)))
        })
        .await
    }
});
