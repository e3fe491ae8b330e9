//! [`Admission`]: proof that a caller was let in, revoked when their token is no longer valid.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::Status;

use crate::caller::{Caller, Denial};
use crate::gate::AccessGate;

/// How often the token of a long-running call or connection is checked again.
const RECHECK_INTERVAL: Duration = Duration::from_secs(2);

/// Proof that a caller was admitted. [`AccessGate::guard`] adds one to the extensions of each
/// request that it admits.
#[derive(Clone)]
pub struct Admission {
    pub(crate) gate: AccessGate,
    pub(crate) token: Arc<str>,
    pub(crate) caller: Caller,
}

impl Admission {
    /// Takes the admission from a gRPC request. Fails if no [`AccessGate::guard`] covers the route.
    pub fn of<T>(request: &tonic::Request<T>) -> Result<Self, Status> {
        let unguarded = || Status::internal("the call has not been admitted");
        request.extensions().get().cloned().ok_or_else(unguarded)
    }

    /// Returns once the token has expired, been removed or been given other rights.
    pub async fn revoked(&self) -> Denial {
        if !self.gate.authenticates() {
            return std::future::pending().await;
        }
        loop {
            tokio::time::sleep(RECHECK_INTERVAL).await;
            match self.gate.identify(&self.token).await {
                Ok(caller) if caller == self.caller => {}
                // Deny as retryable, so that the client reconnects with its new rights.
                Ok(_) => return Denial::Unavailable("the token's rights have changed"),
                Err(denial) => return denial,
            }
        }
    }

    /// Forwards `responses` until the admission is [revoked](Self::revoked), and then ends the
    /// stream with the reason as an error.
    pub fn until_revoked<T: Send + 'static>(
        self,
        responses: BoxStream<'static, Result<T, Status>>,
    ) -> BoxStream<'static, Result<T, Status>> {
        let responses = responses.take_until(Box::pin(async move { self.revoked().await }));
        let next = |mut responses: stream::TakeUntil<_, _>| async move {
            let response = responses.next().await;
            let denial = || responses.take_result().map(|denial: Denial| Err(denial.into()));
            Some((response.or_else(denial)?, responses))
        };
        stream::unfold(responses, next).boxed()
    }
}

impl Deref for Admission {
    type Target = Caller;

    fn deref(&self) -> &Caller {
        &self.caller
    }
}
