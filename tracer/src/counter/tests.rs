//! Names and their encodings, on processors made of files.

use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::pmu::Pmus;
use super::{Error, EventList, Target, Unavailable, event_set, syntax};
use crate::host::cpus::CpuList;
use crate::perf::generic;

const PLAIN: &[(&str, &str)] = &[
    ("cpu/type", "4"),
    ("cpu/format/event", "config:0-7,32-35"),
    ("cpu/format/umask", "config:8-15"),
    ("cpu/format/inv", "config:23"),
    ("cpu/format/ldlat", "config1:0-15"),
    ("cpu/events/mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
    ("cpu/events/open-ended", "event=0x1,umask=?"),
    ("power/type", "20"),
    ("power/cpumask", "0"),
    ("power/format/event", "config:0-7"),
    ("power/events/energy-pkg", "event=0x02"),
    ("power/events/energy-pkg.scale", "2.5e-10"),
    ("power/events/energy-pkg.unit", "Joules"),
    ("uncore_imc_0/type", "21"),
    ("uncore_imc_0/cpumask", "0"),
    ("uncore_imc_1/type", "22"),
    ("uncore_imc_1/cpumask", "0"),
];
const HYBRID: &[(&str, &str)] = &[
    ("cpu_atom/type", "10"),
    ("cpu_atom/cpus", "4-7"),
    ("cpu_core/type", "4"),
    ("cpu_core/cpus", "0-3"),
];

struct Machine {
    pmus: Pmus,
    _sysfs: TempDir,
}

impl Machine {
    fn new(files: &[(&str, &str)]) -> Machine {
        let sysfs = TempDir::new().unwrap();
        for (name, text) in files {
            let path = sysfs.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        Machine {
            pmus: Pmus::at(sysfs.path()),
            _sysfs: sysfs,
        }
    }

    fn parse(&self, list: &str) -> Result<EventList, Error> {
        EventList::parse_for(list, &self.pmus)
    }

    /// The type and config of each encoding.
    fn encode(&self, name: &str) -> Vec<(u32, u64)> {
        let list = self.parse(name).unwrap();
        list.events[0]
            .encodings
            .iter()
            .map(|encoding| (encoding.kind, encoding.config[0]))
            .collect()
    }
}

pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

#[test]
fn names_encode_as_the_kernel_defines_them_in_any_letter_case() {
    let machine = Machine::new(PLAIN);
    for (name, kind, config) in [
        ("cycles", 0, 0),
        ("PERF_COUNT_HW_CPU_CYCLES", 0, 0),
        ("PERF_COUNT_HW_CACHE_MISSES", 0, 3),
        ("branch-misses:u", 0, 5),
        ("cs", 1, 3),
        ("PERF_COUNT_SW_PAGE_FAULTS_MAJ", 1, 6),
        ("L1-dcache-load-misses", 3, 0x1_00_00),
        ("LLC-stores", 3, 0x01_02),
        ("branch-load-misses", 3, 0x1_00_05),
        ("PERF_COUNT_HW_CACHE_DTLB:WRITE:MISS:k", 3, 0x1_01_03),
        ("r08", 4, 8),
        ("r0x1a8:u", 4, 0x1a8),
        ("cpu/event=0x3c/", 4, 0x3c),
        ("cpu/event=0x1c0, umask=2,inv/u", 4, 0x1_0080_02c0),
        ("cpu/instructions/", 0, 1),
        ("cpu/mem-loads,umask=4/", 4, 0x4cd),
        ("cpu/umask=4,open-ended/", 4, 0x401),
        ("mem-loads", 4, 0x1cd),
    ] {
        for spelling in [name.to_owned(), name.to_uppercase(), name.to_lowercase()] {
            assert_eq!(machine.encode(&spelling), [(kind, config)], "{spelling}");
        }
    }
    assert_eq!(
        machine.parse("mem-loads").unwrap().events[0].encodings[0].config[1],
        3
    );
}

#[test]
fn every_spelling_of_a_generic_event_means_the_same() {
    let machine = Machine::new(PLAIN);
    for (name, aliases) in generic::spellings() {
        for alias in aliases {
            assert_eq!(machine.encode(&alias), machine.encode(&name), "{alias}");
        }
    }
}

#[test]
fn a_list_keeps_its_groups_and_gives_each_event_its_own_name() {
    let list = Machine::new(PLAIN)
        .parse(" cs,\r\n{cycles, cpu/event=1,name=Mine/}:u,,CS,cs\r\n")
        .unwrap();
    let names: Vec<_> = list
        .events
        .iter()
        .map(|event| (&*event.name, event.modifiers.user))
        .collect();
    assert_eq!(
        names,
        [
            ("cs", false),
            ("cycles:u", true),
            ("Mine:u", true),
            ("CS#2", false),
            ("cs#3", false)
        ]
    );
    assert_eq!(list.groups, [0..1, 1..3, 3..4, 4..5]);
}

#[test]
fn a_mistake_is_named() {
    let machine = Machine::new(PLAIN);
    for (list, message) in [
        ("cylces", r#"did you mean "cycles"?"#),
        ("instrutions:u", r#"did you mean "instructions:u"?"#),
        (
            "L1-dcache-load-mises",
            r#"did you mean "L1-dcache-load-misses"?"#,
        ),
        (
            "PERF_COUNT_HW_CYCLES",
            r#"did you mean "PERF_COUNT_HW_CPU_CYCLES"?"#,
        ),
        ("cpu/umsk=1/", r#"did you mean "umask"?"#),
        ("cpu/umask=256/", "256 does not fit in umask"),
        ("cpu/event=x/", "not a 64-bit number"),
        ("cpu/open-ended/", "needs a value for umask"),
        ("cpu/event=1", "end with a slash"),
        ("cycles:z", "'z' is not one of the modifiers"),
        ("{cycles", "never closed"),
        ("{cs,{cs}}", "don't nest"),
        ("{}", "a group is empty"),
        (" , ", "the list is empty"),
        (&"cs,".repeat(syntax::MAX_EVENTS + 1), "at most 256 events"),
        (&"x".repeat(1 << 20), "at most 512 bytes"),
    ] {
        let error = machine.parse(list).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_missing_pmu_is_a_reason_and_no_error() {
    let list = Machine::new(&[])
        .parse("cpu/event=0x3c/,power/energy-pkg/")
        .unwrap();
    assert_eq!(list.events[0].missing, Some(Unavailable::NoHardware));
    assert_eq!(
        list.events[1].missing,
        Some(Unavailable::NoSuchPmu("power".into()))
    );
}

#[test]
fn package_events_have_units_and_cover_every_numbered_pmu() {
    let machine = Machine::new(PLAIN);
    let unit = machine.parse("power/energy-pkg/").unwrap().events[0]
        .unit
        .clone()
        .unwrap();
    assert_eq!((unit.scale, &*unit.name), (2.5e-10, "Joules"));
    assert_eq!(machine.encode("uncore_imc/config=4/"), [(21, 4), (22, 4)]);
}

#[test]
fn a_hybrid_processor_opens_an_event_on_each_kind_of_core() {
    let machine = Machine::new(HYBRID);
    assert_eq!(
        machine.encode("instructions"),
        [(0, 10 << 32 | 1), (0, 4 << 32 | 1)]
    );
    assert_eq!(machine.encode("r3c"), [(10, 0x3c), (4, 0x3c)]);
    assert_eq!(machine.encode("cpu_atom/cycles/"), [(0, 10 << 32)]);

    let list = machine.parse("{task-clock,cycles,cpu_core/r3c/}").unwrap();
    let events: Vec<_> = list
        .events
        .iter()
        .map(|event| &**event)
        .enumerate()
        .collect();
    let members_on = |cpu| -> Vec<Vec<usize>> {
        let target = Target::Cpu { cpu, cgroup: None };
        let plans = event_set::plan(&events)
            .into_iter()
            .filter(|plan| target.check_reach(&plan[0].1.reach).is_ok());
        plans
            .map(|plan| plan.iter().map(|&(event, _)| event).collect())
            .collect()
    };
    assert_eq!(members_on(0), [[1, 2, 0]]);
    assert_eq!(members_on(5), [[1, 0]]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_list_parses_or_is_refused_without_a_panic(
        list in "(cycles|cpu|r|0x|L1-d|event|name|PERF_COUNT_HW_CACHE_|[{}/:,=#u1é\\-\\x00 ]){0,12}",
    ) {
        if let Ok(parsed) = Machine::new(PLAIN).parse(&list) {
            let grouped: Vec<_> = parsed.groups.iter().cloned().flatten().collect();
            prop_assert_eq!(grouped, (0..parsed.events.len()).collect::<Vec<_>>());
        }
    }

    #[test]
    fn a_written_list_splits_into_what_was_written(
        groups in prop::collection::vec(prop::collection::vec("[a-z]{1,4}(/[a-z,=]{1,6}/)?", 1..4), 1..5),
    ) {
        let written: Vec<_> = groups.iter().map(|names| format!("{{{}}}", names.join(","))).collect();
        let written = written.join(",");
        let split: Vec<_> = syntax::split(&written).unwrap().into_iter().map(|group| group.names).collect();
        prop_assert_eq!(split, groups);
    }

    #[test]
    fn a_term_lands_in_its_own_bits(event in 0u64..1 << 12, umask in 0u64..1 << 8) {
        let encoded = Machine::new(PLAIN).encode(&format!("cpu/event={event:#x},umask={umask}/"));
        prop_assert_eq!(encoded, [(4, event >> 8 << 32 | umask << 8 | event & 0xff)]);
    }

    #[test]
    fn a_cpu_list_is_the_union_of_its_ranges(ranges in prop::collection::vec((0u32..60, 0u32..9), 0..6)) {
        let written: Vec<_> = ranges.iter().map(|(first, more)| format!("{first}-{}", first + more)).collect();
        let expected = ranges.iter().flat_map(|&(first, more)| first..=first + more).collect();
        prop_assert_eq!(written.join(",").parse(), Ok(CpuList(expected)));
    }
}
