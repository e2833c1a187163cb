use bytemuck::Zeroable;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tracer_common::State;
use tracer_common::call::Call;
use tracer_common::event_log::Object;
use tracer_common::watchdog::{BusyPeriod, Opening, Watchdog};

const TAUGHT: u32 = 1;
const SERVED: u32 = 2;
const OTHER: u32 = 3;

/// A site, what ends the sleep there, and whether that makes it an idle wait.
fn sleep() -> impl Strategy<Value = (u32, Object, bool)> {
    prop::sample::select(vec![
        (TAUGHT, Object::NONE, true),
        (SERVED, Object::CLIENT, true),
        (SERVED, Object::LISTENER, true),
        (TAUGHT, Object::SERVER, false),
        (SERVED, Object::SERVER, false),
        (OTHER, Object::SERVER, false),
        (OTHER, Object::NONE, false),
    ])
}

fn taught() -> Watchdog {
    let mut watchdog = Watchdog::zeroed();
    watchdog.idle_sites[2] = TAUGHT;
    watchdog.begin(0, 1, Opening::IDLE);
    watchdog
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn episodes_are_the_times_between_idle_waits(life in prop::collection::vec((1..99_u64, sleep(), 1..99_u64), 0..50)) {
        let (mut watchdog, mut now, mut began_ns) = (taught(), 1, 1);
        for (run_ns, (site, socket, is_idle), sleep_ns) in life {
            let left_ns = now + run_ns;
            now = left_ns + sleep_ns;
            watchdog.fall_asleep(left_ns, site, Call::default(), State::SLEEP);
            let ended = watchdog.wake(now, socket, left_ns - 1).map(|period| (period.from_ns, period.to_ns));
            prop_assert_eq!(ended, is_idle.then_some((began_ns, left_ns)));
            began_ns = if is_idle { now } else { began_ns };
            prop_assert_eq!(watchdog.period(now + 1).ns(), now + 1 - began_ns);
        }
    }

    #[test]
    fn a_site_that_was_sampled_is_never_wanted_again(sites in prop::collection::vec(any::<u32>(), 1..30)) {
        let mut watchdog = Watchdog::zeroed();
        watchdog.site = sites[0];
        prop_assert!(!watchdog.is_sampled());
        for &site in &sites {
            watchdog.site = site;
            watchdog.set_sampled();
        }
        for site in sites {
            watchdog.site = site;
            prop_assert!(watchdog.is_sampled());
        }
    }
}

#[test]
fn a_reply_to_a_request_that_was_sent_during_an_idle_wait_is_awaited_from_that_request() {
    let mut watchdog = taught();
    watchdog.fall_asleep(10, TAUGHT, Call::default(), State::SLEEP);
    assert_eq!(
        watchdog.wake(90, Object::SERVER, 40).map(BusyPeriod::ns),
        Some(9)
    );
    assert_eq!(watchdog.period(100).from_ns, 40);
}

#[test]
fn each_sleep_of_a_thread_that_is_never_idle_stands_alone() {
    let mut watchdog = Watchdog::zeroed();
    watchdog.fall_asleep(10, OTHER, Call::default(), State::BLOCKED);
    let sleep = BusyPeriod {
        from_ns: 10,
        to_ns: 90,
        opening: Opening::UNSEEN,
    };
    assert_eq!(watchdog.wake(90, Object::NONE, 0), Some(sleep));
}
