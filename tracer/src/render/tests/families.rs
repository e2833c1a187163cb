use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::scene::{Row, Scene, children, row};
use crate::analysis::Lineage;
use crate::model::Field;
use crate::model::Relation::{self, ShortLived, Sibling, Worker};

/// The family of each row of the last interval.
fn families(mut scene: Scene) -> Vec<Option<(u32, Relation)>> {
    let mut lineage = Lineage::default();
    scene
        .intervals
        .iter_mut()
        .for_each(|interval| lineage.mark(interval));
    let rows = scene.intervals.pop().unwrap().processes.into_iter();
    rows.map(|row| row.family.map(|family| (family.pid.0, family.relation)))
        .collect()
}

fn brief(pid: u32, comm: &str, parent: u32) -> Row {
    children(parent, pid..pid + 1, comm, [1000, 0]).remove(0)
}

#[test]
fn a_worker_is_forked_and_in_its_parents_cgroup() {
    let rows = [
        row(10, "nginx").worker_of(1),
        row(11, "nginx").worker_of(10),
        row(12, "cache manager").worker_of(10),
        row(13, "nginx").parent(10),
        row(14, "nginx").worker_of(10).cgroup("/other"),
        row(1, "systemd"),
    ];
    assert_eq!(
        families(Scene::of(1, &rows)),
        [
            None,
            Some((10, Worker)),
            Some((10, Worker)),
            None,
            None,
            None
        ]
    );
}

#[test]
fn a_source_that_sees_no_execs_goes_by_the_parents_name() {
    let rows = [
        row(10, "nginx"),
        row(11, "nginx").parent(10),
        row(12, "php").parent(10),
    ];
    let rows = rows.map(|row| row.with(|row| row.is_forked = None));
    assert_eq!(
        families(Scene::of(1, &rows)),
        [None, Some((10, Worker)), None]
    );
}

#[test]
fn namesakes_are_siblings_through_a_wrapper_but_not_through_init() {
    let wrapped = |pid: u32| {
        [
            row(pid, "timeout").parent(10),
            row(pid + 1, "yes")
                .parent(pid)
                .started_us(u64::from(pid) * 10_000_000 + 900),
        ]
    };
    let rows = [
        &[row(10, "bash"), row(3, "java"), row(4, "java")][..],
        &wrapped(20),
        &wrapped(30),
    ]
    .concat();
    assert_eq!(
        families(Scene::of(1, &rows)),
        [&[None; 3][..], &[Some((10, Sibling)); 4]].concat()
    );
}

#[test]
fn the_short_lived_belong_to_the_ancestor_that_lasts() {
    let rows = [
        row(10, "make"),
        brief(20, "cc", 10),
        brief(21, "cc1", 20),
        brief(22, "as", 99),
    ];
    assert_eq!(
        families(Scene::of(1, &rows)),
        [
            None,
            Some((10, ShortLived)),
            Some((10, ShortLived)),
            Some((99, ShortLived))
        ]
    );
}

#[test]
fn loops_of_one_program_belong_to_their_script_and_of_different_ones_to_themselves() {
    let heads = |second: &str| {
        let rows = [
            brief(20, "gzip", 11),
            brief(21, second, 12),
            row(10, "bash"),
            row(11, "bash").worker_of(10),
            row(12, "bash").worker_of(10),
        ];
        families(Scene::of(1, &rows))[..2]
            .iter()
            .map(|family| family.unwrap().0)
            .collect::<Vec<_>>()
    };
    assert_eq!([heads("gzip"), heads("curl")], [[10, 10], [11, 12]]);
}

#[test]
fn one_that_straddles_a_cut_is_short_lived_until_it_proves_to_last() {
    let young = row(30, "gzip").parent(10);
    let scene = Scene::of(
        1,
        &[
            young.clone().born().time(Field::Alive, 100),
            row(10, "sh"),
            brief(20, "gzip", 10),
        ],
    );
    assert_eq!(families(scene.clone())[0], Some((10, ShortLived)));
    assert_eq!(
        families(
            scene
                .clone()
                .then(1, &[young.clone().exits().time(Field::Alive, 100)])
        )[0],
        Some((10, ShortLived))
    );
    assert_eq!(families(scene.then(1, &[young]))[0], None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_rows_get_a_report_in_which_nobody_is_its_own_culprit(
        seconds in prop::collection::vec(prop::collection::vec((3..9_u32, 1..9_u32, any::<[bool; 3]>(), [0..1000_u64, 0..1000, 0..1000]), 0..8), 1..8)
    ) {
        let row = |&(pid, ppid, [is_forked, is_brief, sleeps], [run, wait, io]): &(u32, u32, [bool; 3], [u64; 3])| {
            let row = row(pid, ["a", "b"][pid as usize % 2]).parent(ppid).started_us(1).with(|row| row.is_forked = Some(is_forked));
            let row = row.runs(run).waits(wait).time(Field::Iowait, io).sleeps(u64::from(sleeps) * 500);
            if is_brief { row.born().exits().time(Field::Alive, 500) } else { row }
        };
        let scene = seconds.iter().fold(Scene::default(), |scene, rows| scene.then(1, &rows.iter().map(row).collect::<Vec<_>>()));
        prop_assert_eq!(scene.builder(true).timeline.len(), seconds.len());
        prop_assert!(!scene.table().is_empty());
        for summary in scene.summaries() {
            let (victim, rest) = summary.split_once(") ").unwrap_or((&summary, ""));
            prop_assert!(victim.contains("started by") || !rest.contains(&format!("that {victim}) held")), "{}", summary);
        }
    }
}

#[test]
fn a_builds_first_compiler_belongs_to_make_before_any_driver_has_ended() {
    let drivers = (20..24).map(|pid| row(pid, "cc").parent(10));
    let rows: Vec<_> = [brief(30, "cc1", 20), row(10, "make")]
        .into_iter()
        .chain(drivers)
        .collect();
    assert_eq!(families(Scene::of(1, &rows))[0], Some((10, ShortLived)));
}
