//! Plans `create window`.

use portent_plan::StoreKind;

use crate::analyze::symbols::NamedStore;
use crate::analyze::{Analyzer, Check, RulePlanner};
use crate::syntax::ast::{NamedWindow, Statement, WindowFields};

impl<'a> Analyzer<'a> {
    pub(crate) fn create_window(
        &mut self,
        statement: &'a Statement,
        window: &'a NamedWindow,
    ) -> Check<()> {
        let NamedWindow { name, windows, fields } = window;
        let fields = match fields {
            WindowFields::Declared(fields) => self.declared_fields(fields, name.span)?,
            WindowFields::Selected(columns, like) => {
                let mut planner = RulePlanner::within(&self.env, statement, None);
                planner.exprs.scope.enter_stream(like)?;
                let columns = planner.columns(columns)?;
                planner.output(columns, None)?.columns
            }
        };
        let ty = self.declare_rows(name, fields)?;
        let mut planner = self.planner(statement)?;
        if windows.parts.is_empty() {
            let message = "a named window must say which rows it holds";
            let help = format!("write `{}#keepall`, or another window", name.text);
            return planner.cx.fail("window-required", name.span, message, &help);
        }
        planner.exprs.scope.event = Some((ty, None));
        let windows = planner.windows(windows)?;
        let is_batch = windows.batch().is_some();
        let (store, draft) =
            planner.named_store_rule(name, StoreKind::NamedWindow, planner.cx.fields(ty), windows);
        let context = statement.context.as_ref().map(|context| context.text.as_str());
        self.env.named_stores.push(NamedStore { ty, store, context, is_batch, table: None });
        self.add_hidden(format!("window:{}", name.text), draft, statement.keyword)
    }
}
