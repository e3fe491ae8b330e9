//! The input flags that say how times are written, which hold for the labels too.

use clap::{ArgMatches, Args, Command, Error, FromArgMatches};
use portent_formats::ReadOptions;

/// Reads flags that `InputArgs` declares, and declares none of its own.
pub(super) struct TimeFlags(pub(super) ReadOptions);

impl FromArgMatches for TimeFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let mut options = ReadOptions::default();
        options.time_field = matches.get_one("time_field").cloned();
        options.time_unit = matches.get_one("time_unit").copied();
        options.time_zone = matches.get_one("time_zone").cloned();
        options.date_order = matches.get_one("date_order").copied();
        options.decimal_mark = matches.get_one("decimal").copied();
        options.repeated_hour = matches.get_one("repeated_hour").copied();
        Ok(Self(options))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

impl Args for TimeFlags {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}
