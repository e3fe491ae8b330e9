//! The API's calls on rule sets.

use std::collections::BTreeMap;

use portent_convert::compile_options;
use portent_epl::Compilation;
use portent_plan::Program;
use portent_proto::console::v1::*;
use portent_proto::control::v1::change::Kind;
use portent_proto::control::v1::{RuleSet, Variable};
use portent_runtime::{KEY_FIELD, Platform};
use tonic::{Result, Status};

use crate::changes::{
    Changes, Document, Index, Revision, limited_rules, reports, with_default_note,
};
use crate::limits;
use crate::pagination::{PageRequest, ResultPage};
use crate::roles::Authorship;
use crate::status::with_timeout;

const MAX_NAME_BYTES: usize = 128;
const MAX_SETS: usize = 256;
const MAX_DIAGNOSTICS: usize = 50;

/// Answers the calls on rule sets, which it reads from and writes to the log of changes.
pub(crate) struct Rules {
    pub(crate) platform: Platform,
    pub(crate) changes: Changes,
    /// Whether the console has a `--rules-dir`. Without one, the API may edit even rule sets that
    /// once came from files.
    pub(crate) follows_files: bool,
}

impl Rules {
    /// Whether the named set follows a file in `--rules-dir`, so that the API may not edit it.
    pub(crate) fn is_read_only(&self, index: &Index, name: &str) -> bool {
        let latest = index.latest(&Document::RuleSet(name.to_owned()));
        self.follows_files && latest.is_some_and(|it| it.version.from_file && it.has_text())
    }

    fn check_writable(&self, index: &Index, name: &str, from_file: bool) -> Result<()> {
        if from_file || !self.is_read_only(index, name) {
            return Ok(());
        }
        Err(Status::failed_precondition(format!(
            "the rule set {name:?} is read-only, as it follows a file; change {name}.epl instead"
        )))
    }

    /// Compiles a draft without storing it. On request, also lists the editor's completions, and
    /// predicts which rules of the named set would keep their state.
    pub(crate) async fn validate(
        &self,
        request: ValidateRuleSetRequest,
    ) -> Result<ValidateRuleSetResponse> {
        let (new, validation, program) = self.compile(request.draft.unwrap_or_default()).await?;
        let words = if request.words { crate::words::words(program.as_ref()) } else { Vec::new() };
        let mut effects = Vec::new();
        if !request.name.is_empty() && validation.errors == 0 {
            let document = Document::RuleSet(request.name);
            let old = match self.changes.query(|index| Ok(index.latest(&document).cloned())).await?
            {
                Some(present) => self.content(&present).await?,
                None => RuleSet::default(),
            };
            effects = limits::run_check(move || crate::effects::effects(&old, &new)).await?;
        }
        Ok(ValidateRuleSetResponse { validation: Some(validation), effects, words })
    }

    /// Compiles a draft, and stores it as the set's next version.
    pub(crate) async fn apply(
        &self,
        request: ApplyRuleSetRequest,
        by: Authorship,
    ) -> Result<ApplyRuleSetResponse> {
        let ApplyRuleSetRequest { name, draft, options, base_version } = request;
        check_name("a rule set", &name)?;
        let draft = draft.filter(|draft| !draft.source.trim().is_empty()).ok_or_else(|| {
            Status::invalid_argument("the rules are empty; to stop a set's rules, remove the set")
        })?;
        // Rules are compiled for the installation's key field, so it must not change later. If it
        // is still unset, set it to "none" (the empty string) now.
        let fixing = async { Ok(self.platform.init_setting(KEY_FIELD, None, "").await) };
        with_timeout(fixing).await?.map_err(|error| Status::internal(error.to_string()))?;
        let (set, validation, _) = self.compile(draft).await?;
        if let Some(first) = validation.diagnostics.iter().find(|d| d.severity() == Severity::Error)
        {
            let errors = validation.errors;
            let message = &first.message;
            let others =
                if errors > 1 { format!(" (and {} more)", errors - 1) } else { String::new() };
            return Err(Status::invalid_argument(format!(
                "the rules have an error: {message}{others}"
            )));
        }

        let from_file = by.from_file;
        let is_allowed = |index: &Index| {
            self.check_writable(index, &name, from_file)?;
            let present = index.latest_number(&Document::RuleSet(name.clone()));
            if let Some(base) = base_version.filter(|base| *base != present) {
                return Err(Status::aborted(format!(
                    "the rule set has changed since version {base}, and is now at {present}"
                )));
            }
            if index.rule_sets().filter(|(other, _)| *other != name).count() < MAX_SETS {
                return Ok(());
            }
            Err(Status::resource_exhausted(format!(
                "an installation may have at most {MAX_SETS} rule sets; remove one, or join some"
            )))
        };
        let content = Kind::RuleSet(RuleSet { name: name.clone(), ..set });
        let receipt =
            self.changes.commit(content, options.unwrap_or_default(), by, is_allowed).await?;
        Ok(ApplyRuleSetResponse { receipt: Some(receipt), validation: Some(validation) })
    }

    pub(crate) async fn roll_back(
        &self,
        request: RollBackRuleSetRequest,
        by: Authorship,
    ) -> Result<RollBackRuleSetResponse> {
        let RollBackRuleSetRequest { name, version, options } = request;
        let document = Document::RuleSet(name.clone());
        let old = self.changes.query(|index| index.find_earlier(&document, version)).await?;
        let RuleSet { source, variables, .. } = self.content(&old).await?;
        // Compile the old text again, since the release or the key field may have changed.
        let draft = Some(Draft { source, variables, ..Draft::default() });
        let options = Some(old.rollback_options(options));
        let request = ApplyRuleSetRequest { name, draft, options, base_version: None };
        Ok(RollBackRuleSetResponse { receipt: self.apply(request, by).await?.receipt })
    }

    /// Deploys a set's current version again, so that its suspended rules run again.
    pub(crate) async fn resume(
        &self,
        request: ResumeRuleSetRequest,
        by: Authorship,
    ) -> Result<ResumeRuleSetResponse> {
        let document = Document::RuleSet(request.name);
        let present = self.changes.query(|index| index.find(&document, 0)).await?;
        let options = with_default_note(request.options, "resumed".to_owned());
        let receipt = self.changes.renew(&present, options, by.author).await?;
        Ok(ResumeRuleSetResponse { receipt: Some(receipt) })
    }

    /// Lists the rules that have reached a limit, as the partitions report them.
    pub(crate) async fn list_limited(
        &self,
        _: ListLimitedRulesRequest,
    ) -> Result<ListLimitedRulesResponse> {
        let reports = with_timeout(reports(&self.platform)).await?;
        Ok(ListLimitedRulesResponse { rules: limited_rules(&reports) })
    }

    pub(crate) async fn remove(
        &self,
        request: RemoveRuleSetRequest,
        by: Authorship,
    ) -> Result<RemoveRuleSetResponse> {
        let document = Document::RuleSet(request.name.clone());
        let content = Kind::RuleSet(RuleSet { name: request.name.clone(), ..RuleSet::default() });
        let from_file = by.from_file;
        let is_allowed = |index: &Index| {
            index.versions_of(&document)?;
            self.check_writable(index, &request.name, from_file)
        };
        let options = request.options.unwrap_or_default();
        let receipt = self.changes.commit(content, options, by, is_allowed).await?;
        Ok(RemoveRuleSetResponse { receipt: Some(receipt) })
    }

    pub(crate) async fn list(&self, _: ListRuleSetsRequest) -> Result<ListRuleSetsResponse> {
        let summary = |(name, latest): (&str, &Revision)| RuleSetSummary {
            name: name.to_owned(),
            version: Some(latest.version.clone()),
        };
        let rule_sets =
            self.changes.query(|index| Ok(index.rule_sets().map(summary).collect())).await?;
        Ok(ListRuleSetsResponse { rule_sets })
    }

    pub(crate) async fn get(&self, request: GetRuleSetRequest) -> Result<GetRuleSetResponse> {
        let document = Document::RuleSet(request.name.clone());
        let find = |index: &Index| {
            Ok((index.find(&document, request.version)?, self.is_read_only(index, &request.name)))
        };
        let (revision, read_only) = self.changes.query(find).await?;
        let rule_set = Some(self.content(&revision).await?);
        Ok(GetRuleSetResponse { version: Some(revision.version), rule_set, read_only })
    }

    pub(crate) async fn versions(
        &self,
        request: ListRuleSetVersionsRequest,
    ) -> Result<ListRuleSetVersionsResponse> {
        let document = Document::RuleSet(request.name);
        let page = PageRequest::parse(request.page.as_ref())?;
        let ResultPage { items, next_page_token } =
            self.changes.query(|index| index.history(&document, page)).await?;
        Ok(ListRuleSetVersionsResponse { versions: items, next_page_token })
    }

    async fn content(&self, revision: &Revision) -> Result<RuleSet> {
        match self.changes.content(revision).await? {
            Kind::RuleSet(set) => Ok(set),
            Kind::Catalog(_) => Err(Status::data_loss("the log of changes has been replaced")),
        }
    }

    /// Compiles a draft. The returned `RuleSet` is the draft as it would be stored, without a name
    /// or version.
    async fn compile(&self, draft: Draft) -> Result<(RuleSet, Validation, Option<Program>)> {
        let key_field = key_field(&self.platform).await?;
        limits::run_check(move || {
            // Sort the variables, so that giving them in another order makes no new version.
            let variables: BTreeMap<_, _> =
                draft.variables.iter().map(|set| (set.name.clone(), set.value.clone())).collect();
            let variables =
                variables.into_iter().map(|(name, value)| Variable { name, value }).collect();
            let set = RuleSet { variables, key_field, ..RuleSet::default() };
            let Compilation { program, diagnostics, .. } =
                portent_epl::compile(&draft.source, &compile_options(&set));
            let validation = validation_of(&draft, diagnostics, program.as_ref());
            (RuleSet { source: draft.source, ..set }, validation, program)
        })
        .await
    }
}

/// Compiles a stored rule set. `None` if it has an error.
pub(crate) fn program_of(set: &RuleSet) -> Option<Program> {
    portent_epl::compile(&set.source, &compile_options(set)).program
}

/// The installation's key field, or the empty string if it has none.
pub(crate) async fn key_field(platform: &Platform) -> Result<String> {
    Ok(with_timeout(platform.setting(KEY_FIELD)).await?.unwrap_or_default())
}

/// Checks a name's length and characters. `owner` says what is named, such as "a rule set".
pub(crate) fn check_name(owner: &str, name: &str) -> Result<()> {
    if name.trim().is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        return Err(Status::invalid_argument(format!(
            "{owner}'s name must have 1 to {MAX_NAME_BYTES} bytes, and no control characters"
        )));
    }
    Ok(())
}

/// Summarises a compilation for the API. If there are more than [`MAX_DIAGNOSTICS`] diagnostics,
/// warnings are dropped before errors.
fn validation_of(
    draft: &Draft,
    mut all: Vec<portent_epl::Diagnostic>,
    program: Option<&Program>,
) -> Validation {
    let is_error =
        |found: &portent_epl::Diagnostic| found.severity() == portent_epl::Severity::Error;
    if all.len() > MAX_DIAGNOSTICS {
        all.sort_by_key(|found| !is_error(found));
    }
    let render = if draft.styled {
        portent_epl::Diagnostic::render_styled
    } else {
        portent_epl::Diagnostic::render
    };
    let diagnostics = all.iter().take(MAX_DIAGNOSTICS).map(|found| Diagnostic {
        severity: if is_error(found) { Severity::Error } else { Severity::Warning }.into(),
        code: found.code().to_owned(),
        message: found.message().to_owned(),
        span: found.range().map(|range| Span { start: range.start as u32, end: range.end as u32 }),
        rendered: render(found, &draft.path, &draft.source),
    });
    let errors = all.iter().filter(|found| is_error(found)).count();
    Validation {
        diagnostics: diagnostics.collect(),
        errors: errors as u32,
        warnings: (all.len() - errors) as u32,
        rules: program.map_or(0, |program| program.reporting_rules().count() as u32),
    }
}
