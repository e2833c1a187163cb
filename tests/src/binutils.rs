//! What objdump and readelf say of a program.

use std::path::Path;
use std::process::Command;

use crate::tools::output_of;

/// An instruction, as objdump lists it.
pub struct Listed {
    pub address: u64,
    pub mnemonic: String,
}

impl Listed {
    /// Whether it always leaves the straight path, on x86 or AArch64.
    pub fn always_branches(&self) -> bool {
        ["jmp", "call", "ret", "b", "bl", "br", "blr"].contains(&self.mnemonic.as_str())
    }
}

/// The instructions of some sections of a file, or of all that hold code.
pub fn listing(objdump: &str, file: &Path, sections: &[&str]) -> Vec<Listed> {
    let mut command = Command::new(objdump);
    command
        .args(["-d", "-z", "--no-show-raw-insn"])
        .args(sections.iter().flat_map(|section| ["-j", section]));
    let instruction = |line: &str| {
        let (address, text) = line.split_once(":\t")?;
        let mut words = text.split_whitespace().skip_while(|word| {
            ["bnd", "notrack", "repz", "addr32", "data16", "rex.W"].contains(word)
        });
        Some(Listed {
            address: u64::from_str_radix(address.trim(), 16).ok()?,
            mnemonic: words.next()?.into(),
        })
    };
    output_of(command.arg(file))
        .lines()
        .filter_map(instruction)
        .collect()
}

/// The address, size and file offset of each segment that holds code.
pub fn code_segments(file: &Path) -> Vec<[u64; 3]> {
    let headers = output_of(Command::new("readelf").arg("-lW").arg(file));
    let loads = headers
        .lines()
        .filter(|line| line.trim().starts_with("LOAD") && line.contains("E 0x"));
    let segment =
        |line: &str| [2, 4, 1].map(|column| hex(line.split_whitespace().nth(column).unwrap()));
    loads.map(segment).collect()
}

pub fn build_id(file: &Path) -> Vec<u8> {
    let notes = output_of(Command::new("readelf").arg("-n").arg(file));
    let id = notes
        .split_once("Build ID: ")
        .unwrap()
        .1
        .split_whitespace()
        .next()
        .unwrap();
    (0..id.len())
        .step_by(2)
        .map(|at| hex(&id[at..at + 2]) as u8)
        .collect()
}

pub fn hex(text: &str) -> u64 {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap()
}
