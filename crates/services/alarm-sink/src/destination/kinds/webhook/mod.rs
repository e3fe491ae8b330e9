//! Sends alarms to a webhook, as signed CloudEvents.

mod signature;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use portent_runtime::now_ms;
use reqwest::header::CONTENT_TYPE;
use reqwest::{RequestBuilder, Url};

use self::signature::Signer;
use crate::destination::cloud_event::{
    CLOUD_EVENT_CONTENT_TYPE, cloud_event, flood_event, test_event,
};
use crate::destination::settings::Settings;
use crate::destination::{Destination, Notification, Protocol};

struct Webhook {
    signer: Signer,
    /// Whether the updates of a flood (a burst of one rule's alarms) are sent as one CloudEvent.
    groups_floods: bool,
}

/// Makes a webhook's destination from its settings. The returned list always has one item.
pub(crate) fn configure(settings: &Settings, name: &str, base: &Path) -> Result<Vec<Destination>> {
    ensure!(settings.resolve_after.is_none(), "`resolve_after` is for Alertmanager; remove it");
    let Ok([url]) = <[Url; 1]>::try_from(settings.urls(base)?) else {
        bail!("a webhook has one `url`; give each its own name");
    };
    let secret = settings.secret.as_ref().context("`secret` is missing")?.secret(base);
    let signer = secret.and_then(|secret| Signer::new(&secret)).context("the secret")?;
    let webhook = Webhook { signer, groups_floods: settings.group_floods.is_some() };
    Ok(vec![settings.destination(name.to_owned(), url, webhook, base)?])
}

impl Protocol for Webhook {
    fn encode(&self, request: RequestBuilder, notification: Notification) -> RequestBuilder {
        let Notification { installation, alarms, .. } = notification;
        let (id, body) = match alarms {
            [alarm] if alarm.flood.is_empty() || !self.groups_floods => {
                (alarm.update_id(), cloud_event(installation, alarm))
            }
            _ => flood_event(installation, alarms),
        };
        self.signed(request, &id, body)
    }

    fn encode_test(&self, request: RequestBuilder) -> RequestBuilder {
        let id = format!("test-{}", now_ms());
        self.signed(request, &id, test_event(&id))
    }
}

impl Webhook {
    /// Adds the body to a request, with the headers that sign it.
    fn signed(&self, request: RequestBuilder, id: &str, body: Vec<u8>) -> RequestBuilder {
        let (id, timestamp) = (signature::message_id(id), now_ms() / 1000);
        request
            .header(CONTENT_TYPE, CLOUD_EVENT_CONTENT_TYPE)
            .header("webhook-signature", self.signer.sign(&id, timestamp, &body))
            .header("webhook-timestamp", timestamp)
            .header("webhook-id", id)
            .body(body)
    }
}
