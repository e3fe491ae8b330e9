//! `portent token`: makes a token, and adds its digest to an access file.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use portent_access::Role;

#[derive(clap::Args)]
pub(crate) struct TokenArgs {
    /// The name of the token's holder, which is recorded as the author of their changes
    name: String,

    /// The role, which decides what the token may do
    #[arg(long, value_enum, ignore_case = true)]
    role: Role,

    /// Let the token send only for this entity, where a final `*` matches any ending; may be
    /// repeated [default: all entities]
    #[arg(long = "entity", value_name = "NAME")]
    entities: Vec<String>,

    /// The access file to add the token to; it is created if missing
    #[arg(long, env = "PORTENT_ACCESS", value_name = "FILE")]
    access: PathBuf,
}

pub(crate) fn token(TokenArgs { name, role, entities, access }: &TokenArgs) -> anyhow::Result<()> {
    let file = || access.display().to_string();
    let mut text = match portent_formats::read_text(access, usize::MAX >> 1) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        text => text.with_context(file)?,
    };
    let token = portent_access::add_token(&mut text, name, *role, entities).with_context(file)?;
    super::replace_file(access, text.as_bytes())?;
    eprintln!("{} has only its digest, so this is not shown again:", file());
    Ok(writeln!(io::stdout(), "{token}")?)
}
