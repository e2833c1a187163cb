//! Instruction boundaries against objdump's, for each instruction set.

use super::*;

/// Shows every straight run of a file's `.text`, and returns the share of instructions that came out.
fn compare(workshop: &Workshop, objdump: &str, file: &Path) -> f64 {
    let listing = listing(objdump, file, &[".text"]);
    let runs: Vec<_> = listing
        .split_inclusive(Listed::always_branches)
        .filter(|run| run[run.len() - 1].always_branches())
        .collect();
    let mut recording = Recording::of_branches();
    map(&mut recording, file, file.to_str().unwrap(), 0x1000_0000);
    runs.iter().for_each(|run| {
        ran(
            &mut recording,
            run[0].address + 0x1000_0000,
            run[run.len() - 1].address + 0x1000_0000,
        )
    });

    let ranges = workshop.disasm(&recording, "").json_lines();
    let mut expected = runs
        .iter()
        .map(|run| run.iter().map(|listed| listed.address).collect::<Vec<_>>());
    for shown in ranges.chunks(1).map(addresses) {
        assert_eq!(
            Some(&shown),
            expected.find(|run| run[0] == shown[0]).as_ref()
        );
    }
    let (shown, all) = (
        addresses(&ranges).len(),
        runs.iter().map(|run| run.len()).sum::<usize>(),
    );
    println!(
        "{}: {shown} of {all} instructions, in {} of {} ranges",
        file.display(),
        ranges.len(),
        runs.len()
    );
    shown as f64 / all as f64
}

fn c_library(compiler: &str) -> PathBuf {
    output_of(Command::new(compiler).arg("-print-file-name=libc.so.6"))
        .trim()
        .into()
}

#[test]
fn the_x86_64_c_library_has_objdumps_boundaries() {
    let _alone = exclusive();
    // A newer library may use instructions that capstone lacks. Their ranges are left out.
    assert!(
        compare(
            &Workshop::new(),
            "x86_64-linux-gnu-objdump",
            &c_library("x86_64-linux-gnu-gcc")
        ) > 0.99
    );
}

#[test]
fn the_aarch64_c_library_has_objdumps_boundaries() {
    let _alone = exclusive();
    assert_eq!(
        compare(
            &Workshop::new(),
            "aarch64-linux-gnu-objdump",
            &c_library("aarch64-linux-gnu-gcc")
        ),
        1.0
    );
}

#[test]
fn x86_has_objdumps_boundaries() {
    let _alone = exclusive();
    let workshop = Workshop::new();
    let program = workshop.build(
        "program",
        "x86_64-linux-gnu-gcc -m32 -O1 -nostdlib -static program.c library.c",
    );
    assert_eq!(
        compare(&workshop, "x86_64-linux-gnu-objdump", &program),
        1.0
    );
}

#[test]
fn arm_and_thumb_are_told_apart_within_one_file() {
    let _alone = exclusive();
    let workshop = Workshop::new();
    let source = ".syntax unified; .arch armv7-a; .global _start
        .arm; .type _start, %function; _start: mov r0, #1; add r0, r0, r1; blx short; .size _start, . - _start
        .thumb; .type short, %function; short: movs r0, #2; movw r1, #0x1234; it eq; bxeq lr; pop {r4, pc}; .size short, . - short\n";
    std::fs::write(workshop.path("mixed.s"), source).unwrap();
    workshop.build("mixed.o", "arm-linux-gnueabihf-as mixed.s");
    let program = workshop.build("mixed", "arm-linux-gnueabihf-ld mixed.o");
    let listed: Vec<_> = listing("arm-linux-gnueabihf-objdump", &program, &[".text"])
        .iter()
        .map(|listed| listed.address)
        .collect();
    let mut recording = Recording::of_branches();
    map(&mut recording, &program, program.to_str().unwrap(), 0);
    ran(&mut recording, listed[0], listed[2]);
    ran(&mut recording, listed[3], listed[7]);
    for flags in ["", "--objdump arm-linux-gnueabihf-objdump"] {
        let ranges = workshop.disasm(&recording, flags).json_lines();
        assert_eq!(addresses(&ranges), listed[..8]);
        assert_eq!(
            [&ranges[0]["symbol"], &ranges[1]["symbol"]],
            ["_start", "short"]
        );
        assert_eq!(ranges[1]["instructions"][4]["text"], "pop {r4, pc}");
    }
}
