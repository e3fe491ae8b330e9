//! Network listeners, with TLS and access control. `docs/guides/security.md` is the manual.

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
