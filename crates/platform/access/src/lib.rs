//! Listeners, and who may use them. `docs/guides/security.md` is the manual.
//!
//! A process has one [`AccessGate`]. The gate opens every listener, so none can skip TLS or the
//! check on its address. It also turns an `Authorization` header into an [`Admission`].

mod admission;
mod caller;
mod connection_limit;
mod gate;
mod listener;
mod oidc;
mod policy;
mod reload;
mod tls;

pub use admission::Admission;
pub use caller::{Caller, Denial, Role};
pub use gate::{AccessGate, Args, bearer_token};
pub use listener::{Connection, Listener};
pub use oidc::SignIn;
pub use policy::add_token;
pub use tls::{TlsIdentity, Validity, client_config};
