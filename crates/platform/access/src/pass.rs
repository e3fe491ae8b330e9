//! A caller's admission, which lasts no longer than their token.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::Status;

use crate::{Caller, Denial, Gate};

/// How often the token of a call or a connection that goes on is checked again.
const RECHECK_INTERVAL: Duration = Duration::from_secs(2);

/// [`Gate::guard`] puts one among the extensions of each request that it admits.
#[derive(Clone)]
pub struct Pass {
    pub(crate) gate: Gate,
    pub(crate) token: Arc<str>,
    pub(crate) caller: Caller,
}

impl Pass {
    /// That of a call. Without one, a route has been left unguarded.
    pub fn of<T>(request: &tonic::Request<T>) -> Result<Self, Status> {
        let unguarded = || Status::internal("the call has not been admitted");
        request.extensions().get().cloned().ok_or_else(unguarded)
    }

    /// Returns once the token has expired, been removed or been given other rights.
    pub async fn lapse(&self) -> Denial {
        if !self.gate.authenticates() {
            return std::future::pending().await;
        }
        loop {
            tokio::time::sleep(RECHECK_INTERVAL).await;
            match self.gate.identify(&self.token).await {
                Ok(caller) if caller == self.caller => {}
                // So that a client tries again.
                Ok(_) => return Denial::Undecided("the token's rights have changed"),
                Err(denial) => return denial,
            }
        }
    }

    /// Ends a call's responses with the denial, once it has [lapsed](Self::lapse).
    pub fn limit<T: Send + 'static>(
        self,
        responses: BoxStream<'static, Result<T, Status>>,
    ) -> BoxStream<'static, Result<T, Status>> {
        let responses = responses.take_until(Box::pin(async move { self.lapse().await }));
        let next = |mut responses: stream::TakeUntil<_, _>| async move {
            let response = responses.next().await;
            let denial = || responses.take_result().map(|denial: Denial| Err(denial.into()));
            Some((response.or_else(denial)?, responses))
        };
        stream::unfold(responses, next).boxed()
    }
}

impl Deref for Pass {
    type Target = Caller;

    fn deref(&self) -> &Caller {
        &self.caller
    }
}
