//! Ground truth: a program is single-stepped, and its branches are written as a recording.

use std::collections::HashMap;

use super::*;

struct Step {
    address: u64,
    file: String,
    elf_address: u64,
    is_taken_branch: bool,
}

struct Run {
    /// From the first branch's target to the last branch.
    steps: Vec<Step>,
    recording: Recording,
    branch_count: usize,
}

fn step(workshop: &Workshop, program: &Path) -> Run {
    let output = output_of(Command::new(workshop.build("step", "cc -O1 step.c")).arg(program));
    let (maps, counters): (Vec<_>, Vec<_>) = output.lines().partition(|line| line.contains(' '));
    let mut recording = Recording::of_branches();
    recording.comm("program", true);

    // For each instruction in memory: its file, its address there, and whether it branches to anywhere but its successor.
    let mut code = HashMap::new();
    for line in maps
        .iter()
        .filter(|line| line.contains("r-xp") && line.contains(workshop.0.path().to_str().unwrap()))
    {
        let [range, _, offset, _, _, path] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let (start, end) = range
            .split_once('-')
            .map(|(start, end)| (hex(start), hex(end)))
            .unwrap();
        recording
            .mmap(100, [start, end - start, hex(offset)], path)
            .build_id(path, &build_id(path.as_ref()));
        let [address, _, segment_offset] = code_segments(path.as_ref())[0];
        let bias = start - hex(offset) + segment_offset - address;
        let listing = listing("objdump", path.as_ref(), &[]);
        for (index, listed) in listing.iter().enumerate() {
            let successor = listing
                .get(index + 1)
                .filter(|_| !listed.always_branches())
                .map(|next| next.address + bias);
            code.insert(listed.address + bias, (path, listed.address, successor));
        }
    }

    // What comes before is the dynamic loader's.
    let counters: Vec<_> = counters
        .iter()
        .map(|line| hex(line))
        .skip_while(|address| !code.contains_key(address))
        .collect();
    let step = |pair: &[u64]| {
        let (file, elf_address, successor) = code[&pair[0]];
        Step {
            address: pair[0],
            file: file.into(),
            elf_address,
            is_taken_branch: successor != Some(pair[1]),
        }
    };
    let mut steps: Vec<_> = counters.windows(2).map(step).collect();
    let taken = steps
        .iter()
        .zip(&counters[1..])
        .filter(|(step, _)| step.is_taken_branch);
    let branches: Vec<_> = taken
        .enumerate()
        .map(|(index, (step, &to))| (step.address, to, index % 5 == 0))
        .collect();
    // Stacks of 16 that overlap by one entry leave out nothing, and repeat no range.
    let mut branch_count = 0;
    for start in (0..branches.len() - 1).step_by(15) {
        let stack = &branches[start..branches.len().min(start + 16)];
        recording.branches(stack);
        branch_count += stack.len();
    }
    steps.truncate(steps.iter().rposition(|step| step.is_taken_branch).unwrap() + 1);
    steps.drain(..=steps.iter().position(|step| step.is_taken_branch).unwrap());
    Run {
        steps,
        recording,
        branch_count,
    }
}

fn assert_shows_the_steps(workshop: &Workshop, program: &Path, flags: &str) -> Run {
    let run = step(workshop, program);
    let ranges = workshop.disasm(&run.recording, flags).json_lines();
    let shown = ranges.iter().flat_map(|range| {
        addresses(std::slice::from_ref(range))
            .into_iter()
            .map(|address| (range["file"].as_str().unwrap(), address))
    });
    assert!(
        shown.eq(run
            .steps
            .iter()
            .map(|step| (step.file.as_str(), step.elf_address)))
    );
    assert!(run.steps.len() > 2000);
    println!(
        "{} instructions in {} ranges",
        run.steps.len(),
        ranges.len()
    );

    let by_perf = output_of(perf("script -F brstack -i").arg(workshop.path("perf.data")));
    assert_eq!(
        by_perf.split_whitespace().count(),
        run.branch_count,
        "perf reads the same file"
    );
    run
}

#[test]
fn a_pie_linked_with_lld_shows_exactly_the_steps() {
    let _alone = exclusive();
    let workshop = Workshop::new();
    let program = workshop.compile("program", "-fuse-ld=lld -fPIE -pie program.c library.c");
    let [address, _, offset] = code_segments(&program)[0];
    assert_ne!(address, offset);
    assert_shows_the_steps(&workshop, &program, "");
}

#[test]
fn a_non_pie_shows_exactly_the_steps_with_either_engine() {
    let _alone = exclusive();
    let workshop = Workshop::new();
    let program = workshop.compile("program", "-fno-pie -no-pie -static program.c library.c");
    assert_shows_the_steps(&workshop, &program, "");
    assert_shows_the_steps(&workshop, &program, "-d objdump");
}

#[test]
fn a_shared_library_shows_exactly_the_steps() {
    let _alone = exclusive();
    let workshop = Workshop::new();
    workshop.compile("libcollatz.so", "-fPIC -shared library.c");
    let program = workshop.compile(
        "program",
        "program.c -L. -lcollatz -Wl,-z,now,-rpath,$ORIGIN",
    );
    let run = assert_shows_the_steps(&workshop, &program, "");
    let in_library: Vec<_> = run
        .steps
        .iter()
        .filter(|step| step.file.ends_with(".so"))
        .map(|step| step.elf_address)
        .collect();
    assert!(in_library.len() > 500);
    for flags in ["--file libcollatz.so", "--symbol collatz_*"] {
        assert_eq!(
            addresses(&workshop.disasm(&run.recording, flags).json_lines()),
            in_library
        );
    }
}

#[test]
fn the_summary_the_filters_and_the_source_agree_with_the_ranges() {
    let _alone = exclusive();
    let workshop = Workshop::new();
    let run = step(
        &workshop,
        &workshop.compile("program", "-static program.c library.c"),
    );
    let with = |flags| workshop.disasm(&run.recording, flags).json_lines();
    let (ranges, summary) = (with(""), with("--summary"));
    assert!(summary.is_sorted_by_key(|row| std::cmp::Reverse(row.n("count"))));
    assert_eq!(total(&summary, "count"), ranges.len() as u64);
    for row in &summary {
        let same: Vec<_> = ranges
            .iter()
            .filter(|range| range["instructions"] == row["instructions"])
            .collect();
        assert_eq!(
            (row.n("count"), row.n("mispredicted")),
            (same.len() as u64, total(&same, "mispredicted"))
        );
    }
    assert_eq!(total(&summary, "mispredicted"), ranges.len() as u64 / 5);
    assert_eq!(with("--summary --top 3"), summary[..3]);
    assert_eq!(with("--time 1.000001,1.000002"), ranges[15..45]);
    assert_eq!(
        [
            with("-p 100 -C 0").len(),
            with("-p 101").len(),
            with("-C 1").len()
        ],
        [ranges.len(), 0, 0]
    );

    let listing = workshop
        .disasm(&run.recording, "--source --format table --symbol fibonacci")
        .stdout;
    assert!(
        listing.starts_with("1.0")
            && listing.contains(" CPU 0 tid 100 /")
            && listing.contains("/program fibonacci+0x0\n")
    );
    assert!(
        listing.contains("program.c:6  return n < 2 ? n :"),
        "{listing}"
    );
}
