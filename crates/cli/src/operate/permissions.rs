//! `portent permissions`: prints the permissions that a NATS user needs, as nats-server config.

use std::io::{self, Write};

use portent_bus::{Domain, Permissions, Prefix};
use portent_runtime::components::maintenance_grant;
use serde_json::json;

use super::maintenance;
use crate::serve::Component;

#[derive(clap::Args)]
pub(crate) struct PermissionsArgs {
    /// The components that the NATS user's process runs
    #[arg(value_name = "COMPONENT", required_unless_present = "maintenance")]
    components: Vec<Component>,

    /// Print the permissions for `backup`, `restore` and `repartition` instead
    #[arg(long, conflicts_with = "components")]
    maintenance: bool,

    /// The --prefix that the installation runs with
    #[arg(long, env = "PORTENT_PREFIX", default_value = "portent")]
    prefix: Prefix,

    /// The JetStream domain, if the process is given one or its server has a `default_js_domain`
    #[arg(long, env = "PORTENT_NATS_DOMAIN", value_name = "NAME")]
    nats_domain: Option<Domain>,
}

pub(crate) fn permissions(args: &PermissionsArgs) -> anyhow::Result<()> {
    let (needs, name) = match args.maintenance {
        true => (maintenance_grant(), maintenance::CLIENT_NAME.to_owned()),
        false => {
            (Component::nats_grant(&args.components), Component::process_name(&args.components))
        }
    };
    let Permissions { publish, subscribe, allow_responses, .. } =
        needs.permissions(&args.prefix, args.nats_domain.as_ref(), &name);
    let permissions = json!({
        "publish": { "allow": publish },
        "subscribe": { "allow": subscribe },
        "allow_responses": allow_responses,
    });
    Ok(writeln!(io::stdout(), "{permissions:#}")?)
}
