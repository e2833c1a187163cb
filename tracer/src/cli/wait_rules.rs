//! The flags by which a user overrules what is taken for idle.

use regex_lite::Regex;

use crate::analysis::waits::Rules;

#[derive(clap::Args)]
pub struct WaitRules {
    /// Take a wait for idle if one of its frames matches; may be repeated
    #[arg(long, value_name = "REGEX", value_parser = Regex::new)]
    idle: Vec<Regex>,
    /// Take a wait for a stall if one of its frames matches; may be repeated
    #[arg(long, value_name = "REGEX", value_parser = Regex::new)]
    stalled: Vec<Regex>,
}

impl WaitRules {
    pub fn rules(&self) -> Rules {
        Rules {
            idle: self.idle.clone(),
            stalled: self.stalled.clone(),
            is_blind: false,
        }
    }
}
