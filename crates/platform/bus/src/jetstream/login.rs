//! Connects to NATS, with credentials and TLS. No error here includes a secret.

use std::path::PathBuf;
use std::time::Duration;

use async_nats::{
    Client, ConnectError, ConnectErrorKind, ConnectOptions, Event, Server, ServerAddr,
};
use percent_encoding::percent_decode_str;
use tokio::sync::{broadcast, watch};

use super::namespace::{Domain, Prefix};
use crate::error::{BusError, BusResult, unavailable};

const PING_INTERVAL: Duration = Duration::from_secs(5);

/// Credentials and TLS settings for NATS. A login may also be given in the first server's URL.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Login {
    /// The client's name: one subject token, which keeps its reply inbox apart from other users'.
    pub name: String,
    /// A user, and their password.
    pub user: Option<(String, String)>,
    /// A `.creds` file, with a user's JWT and key.
    pub credentials: Option<PathBuf>,
    /// The certificates to trust instead of the system's. With them, TLS is required.
    pub ca: Option<PathBuf>,
    /// A client certificate, and its key.
    pub certificate: Option<(PathBuf, PathBuf)>,
    /// The JetStream domain that holds the streams, if that is not the server's own.
    pub domain: Option<Domain>,
}

impl Login {
    /// The prefix of the subjects on which the client called `name` gets replies.
    pub(super) fn inbox(name: &str, prefix: &Prefix) -> String {
        format!("_INBOX.{prefix}.{}", if name.is_empty() { "client" } else { name })
    }

    /// Connects. Later server errors, such as permission violations, are sent to `refusals`, or
    /// logged if it has no receiver. While reconnecting fails, `outage` holds the cause.
    pub(super) async fn connect(
        &self,
        urls: &str,
        prefix: &Prefix,
        refusals: broadcast::Sender<String>,
        outage: watch::Sender<Option<String>>,
    ) -> BusResult<Client> {
        let servers = urls.split(',').map(|url| url.trim().parse());
        let servers: Vec<ServerAddr> = servers
            .collect::<Result<_, _>>()
            .map_err(|_| BusError::Refused("a NATS address looks like nats://HOST:4222".into()))?;
        let options = self.options(&servers[0]).await?;
        let failures = outage.clone();
        let options = options
            .name(format!("portent {}", self.name).trim_end())
            .custom_inbox_prefix(Self::inbox(&self.name, prefix))
            .ping_interval(PING_INTERVAL)
            .reconnect_delay_callback(|tries| Duration::from_millis(50) * tries.min(10) as u32)
            // The client's failure events give only the kind of error, so take the cause from the
            // list of servers that this callback receives.
            .reconnect_to_server_callback(move |pool, _| {
                note_failures(&pool, &failures);
                std::future::ready(None)
            })
            .event_callback(move |event| {
                match event {
                    Event::ServerError(error) => {
                        if let Err(unsent) = refusals.send(error.to_string()) {
                            tracing::error!("{}", unsent.0);
                        }
                    }
                    Event::Connected if outage.send_replace(None).is_some() => {
                        tracing::info!("connected to NATS again");
                    }
                    _ => {}
                }
                std::future::ready(())
            });
        options.connect(servers).await.map_err(explain)
    }

    /// Builds the options for credentials and TLS, using any login in the `first` server's URL.
    async fn options(&self, first: &ServerAddr) -> BusResult<ConnectOptions> {
        let (certificate, key) = self.certificate.clone().unzip();
        for file in [&self.credentials, &self.ca, &certificate, &key].into_iter().flatten() {
            let unreadable = |error| format!("cannot read {}: {error}", file.display());
            std::fs::File::open(file).map_err(unreadable).map_err(BusError::Refused)?;
        }
        let unescape = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut options = ConnectOptions::new();
        options = match (self.user.clone(), first.username(), first.password()) {
            (Some((user, password)), ..) => options.user_and_password(user, password),
            (_, Some(user), Some(password)) => {
                options.user_and_password(unescape(user), unescape(password))
            }
            (_, Some(token), None) => options.token(unescape(token)),
            (_, None, _) => options,
        };
        if let Some(file) = &self.credentials {
            let unfit = |_| format!("{} has no NATS user's JWT and key", file.display());
            options =
                options.credentials_file(file).await.map_err(unfit).map_err(BusError::Refused)?;
        }
        if let Some(ca) = self.ca.clone() {
            options = options.add_root_certificates(ca).require_tls(true);
        }
        if let Some((certificate, key)) = certificate.zip(key) {
            options = options.add_client_certificate(certificate, key).require_tls(true);
        }
        Ok(options)
    }
}

/// Once reconnecting has failed for every configured server, puts the reasons in `outage`, and logs
/// them if they have changed.
fn note_failures(pool: &[Server], outage: &watch::Sender<Option<String>>) {
    let failure = |Server { addr, last_error, .. }: &Server| {
        let error = last_error.as_ref()?.replace(char::is_control, " ");
        Some(format!("{}:{}: {error}", addr.host(), addr.port()))
    };
    let given = pool.iter().filter(|server| !server.is_discovered);
    let Some(failures) = given.map(failure).collect::<Option<Vec<_>>>() else { return };
    let reason = format!("cannot connect again: {}", failures.join("; "));
    // Log only a reason that has changed. Compare without digits, since the error for an expired
    // certificate includes the current second.
    let without_digits = |reason: &str| reason.replace(|c: char| c.is_ascii_digit(), "");
    let last = outage.send_replace(Some(reason.clone()));
    if last.is_none_or(|last| without_digits(&last) != without_digits(&reason)) {
        tracing::error!("NATS is away: {reason}");
    }
}

/// Converts a connection error to `Refused` if the login or settings are at fault, or else to a
/// transient error.
fn explain(error: ConnectError) -> BusError {
    use ConnectErrorKind::{Authentication, AuthorizationViolation, Configuration, Tls};
    match error.kind() {
        Authentication | AuthorizationViolation => {
            BusError::Refused("NATS does not accept the user, password or credentials".to_owned())
        }
        Tls | Configuration => BusError::Refused(format!("cannot connect to NATS: {error}")),
        _ => unavailable(error),
    }
}
