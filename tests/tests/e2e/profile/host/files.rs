//! Stacks and names from files as systems really ship them.

use super::*;

const CALLERS: [&str; 4] = ["main", "outer", "inner", "nap"];

/// The functions of `sleeper.c` in a stack.
fn own<'a>(stack: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let is_own = |frame: &&str| CALLERS.contains(frame) || ["handler", "[signal]"].contains(frame);
    stack.into_iter().filter(is_own).collect()
}

/// Builds `p`, and checks that gdb and tracer both give a sleep its callers.
fn assert_as_gdb(build: &str, way: &str, expected: &[&str]) {
    let _alone = exclusive();
    let scene = Scene::new(build);
    let gdb = scene.run(&format!("gdb -nx -batch -ex 'catch syscall nanosleep clock_nanosleep' -ex run -ex bt --args ./p {way}"));
    let frame = |line| match line {
        line if str::contains(line, "<signal handler called>") => Some("[signal]"),
        line => line
            .strip_prefix('#')?
            .split(" (")
            .next()?
            .rsplit(' ')
            .next(),
    };
    assert_eq!(own(gdb.lines().rev().filter_map(frame)), expected, "{gdb}");
    let profile = scene.profile("-U", &format!("./p {way}"));
    let stack = longest_sleep(&profile);
    assert_eq!(own(stack.iter().copied()), expected, "{stack:?}");
    assert_ne!(stack[0], "[truncated]", "{stack:?}");
}

#[test]
fn a_sleep_in_a_signal_handler_has_the_function_that_was_interrupted() {
    for flag in ["-fomit-frame-pointer", "-fno-omit-frame-pointer"] {
        let expected = ["main", "outer", "inner", "[signal]", "handler", "nap"];
        assert_as_gdb(
            &format!("cc -O2 {flag} sleeper.c -o p"),
            "signal",
            &expected,
        );
    }
}

#[test]
fn a_sleep_on_a_signals_own_stack_has_the_stack_that_was_interrupted() {
    let expected = ["main", "outer", "inner", "[signal]", "handler", "nap"];
    assert_as_gdb("cc -O2 sleeper.c -o p", "signal-stack", &expected);
}

#[test]
fn a_parent_in_posix_spawn_has_its_callers() {
    let _alone = exclusive();
    let profile = Scene::new("cc -O2 spawner.c -o p").profile("-U", "./p");
    let waits = under(&profile, "blocked", "main;launch;");
    assert_eq!(
        frames(waits.first().unwrap_or_else(|| panic!("{profile}")))[0],
        "_start"
    );
}

#[test]
fn a_program_of_32_bits_says_why_it_has_no_frames() {
    if !cfg!(target_arch = "x86_64") {
        return skip("the program is for x86");
    }
    let _alone = exclusive();
    let source = ".globl _start; _start: push $100000000; push $0; mov $162, %eax; mov %esp, %ebx; xor %ecx, %ecx; int $128; mov $1, %eax; xor %ebx, %ebx; int $128";
    let scene = Scene::new(&format!(
        "echo '{source}' | as --32 -o p.o; ld -m elf_i386 p.o -o p"
    ));
    if !scene.shell("./p").status().unwrap().success() {
        return skip("this kernel runs no 32-bit programs");
    }
    let profile = scene.profile("-U", "./p");
    assert_eq!(
        longest_sleep(&profile),
        ["[no frames: the program is 32-bit]"]
    );
}

#[test]
fn musl_has_no_tables_but_its_signal_frame_needs_none() {
    let _alone = exclusive();
    let scene = Scene::new(
        "musl-gcc -O2 -static sleeper.c -o p; musl-gcc -O2 -static -DWITHOUT_LIBC sleeper.c -o own",
    );
    let profile = scene.profile("-U", "./own signal");
    assert_eq!(
        own(longest_sleep(&profile)),
        ["main", "outer", "inner", "[signal]", "handler", "nap"]
    );
    // From inside musl, the only frame pointer is that of `outer`.
    assert!(
        ns_under(
            &scene.profile("-U", "./p once"),
            "sleep",
            "main;[frames may be missing];"
        ) > 0
    );
}

const SPLIT: &str =
    "objcopy --only-keep-debug p p.debug; strip p; objcopy --add-gnu-debuglink=p.debug p";

#[test]
fn debug_frame_alone_unwinds_from_the_program_or_its_debug_file() {
    let build = "cc -O2 -g -fno-asynchronous-unwind-tables -fomit-frame-pointer sleeper.c -o p";
    assert_as_gdb(build, "once", &CALLERS);
    assert_as_gdb(&format!("{build} -gz; {SPLIT}"), "once", &CALLERS);
}

#[test]
fn names_come_from_minidebuginfo() {
    let build = "cc -O2 sleeper.c -o p; objcopy --only-keep-debug p mini; xz mini; strip p; objcopy --add-section .gnu_debugdata=mini.xz p";
    assert_as_gdb(build, "once", &CALLERS);
}

#[test]
fn names_come_from_debug_data_that_zstd_compressed() {
    let build = "cc -O2 -g sleeper.c -o p; objcopy --compress-debug-sections=zstd --strip-all --keep-section='.debug_*' p";
    assert_as_gdb(build, "once", &CALLERS);
}

#[test]
fn a_stale_debug_file_is_passed_over_and_named() {
    for id in ["sha1", "none"] {
        let cc = format!("cc -O2 -g -Wl,--build-id={id} sleeper.c");
        let build = format!(
            "{cc} -o p; {}; {cc} -Dinner=stale -o p.debug",
            SPLIT.replace("strip", "strip -g")
        );
        assert_as_gdb(&build, "once", &CALLERS);
        let _alone = exclusive();
        let run = Scene::new(&format!("{build}; strip p")).tracer("profile -o - -- ./p once");
        assert!(
            run.stderr
                .contains("/p gave no names: it is stripped, and ")
                && run.stderr.contains("p.debug is from another build"),
            "{}",
            run.stderr
        );
        assert!(under(&profile_of(&run), "sleep", "stale").is_empty());
    }
}

#[test]
fn a_debug_link_to_a_fifo_is_not_opened() {
    let _alone = exclusive();
    let scene = Scene::new(&format!(
        "cc -O2 -g sleeper.c -o p; {}; rm p.debug; mkfifo p.debug",
        SPLIT.replace("strip p", "true")
    ));
    assert_eq!(
        own(longest_sleep(&scene.profile("-U", "./p once"))),
        CALLERS
    );
}

#[test]
fn files_that_were_replaced_or_deleted_give_the_same_stack() {
    let _alone = exclusive();
    for id in ["sha1", "none"] {
        let cc = format!("cc -O2 -Wl,--build-id={id}");
        let scene = Scene::new(&format!(
            "{cc} -shared -fPIC -Dmain=library sleeper.c -o libs.so; cp $(cc -print-file-name=libc.so.6) .
            echo 'int library(int, char **); int main(int n, char **a) {{ return library(n, a) + 1; }}' > m.c; {cc} m.c -L. -ls -o p"
        ));
        let waiting = scene.start("LD_LIBRARY_PATH=$PWD exec ./p input");
        let before = waiting.profile();
        assert!(
            longest_sleep(&before)
                .join(";")
                .contains(";main;library;outer;inner;"),
            "{before}"
        );
        scene.run(&format!(
            "rm p libs.so libc.so.6; {cc} -shared -fPIC -Dinner=other sleeper.c -o libs.so"
        ));
        assert_eq!(longest_sleep(&waiting.profile()), longest_sleep(&before));
    }
}

#[test]
fn a_file_that_is_overwritten_in_place_gives_no_names_at_all() {
    let _alone = exclusive();
    let scene = Scene::new(
        "cc -O2 sleeper.c -o p; cc -O2 -Dinner=other sleeper.c -o q; echo './p once; cp q p' > job",
    );
    let run = scene.tracer("profile -o - -- sh job");
    assert!(
        run.stderr
            .contains("/p gave no names: it was overwritten during the profile"),
        "{}",
        run.stderr
    );
    let names = own(longest_sleep(&profile_of(&run))).join(" ");
    assert!(
        names.is_empty() && !run.stdout.contains("\"other\""),
        "{names}"
    );
}

#[test]
fn a_thread_whose_leader_has_exited_has_its_stack() {
    let _alone = exclusive();
    let scene = Scene::new("cc -O2 sleeper.c -o p");
    let mut child = scene
        .shell("exec ./p leaderless")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let is_zombie = || {
        std::fs::read_to_string(format!("/proc/{}/stat", child.id()))
            .unwrap()
            .contains(") Z ")
    };
    machine::wait_until("the leader has exited", is_zombie);
    scene.run("rm p");
    let profile = profile_of(&finished(&format!("profile -U -d 100ms -p {}", child.id())));
    child.wait().unwrap();
    assert_eq!(
        own(longest_sleep(&profile)),
        ["outer", "inner"],
        "{profile}"
    );
}

#[test]
fn a_debug_file_inside_a_container_or_a_chroot_is_found_by_build_id() {
    let _alone = exclusive();
    let scene = Scene::new(
        "mkdir -p root/usr/lib/debug/.build-id/ab root/old; cc -O2 -g -static -Wl,--build-id=0xabcdef01 sleeper.c -o root/p
        objcopy --only-keep-debug root/p root/real.debug; strip root/p; ln -s /real.debug root/usr/lib/debug/.build-id/ab/cdef01.debug",
    );
    let container =
        "exec unshare -m sh -c 'mount --bind root root; cd root; pivot_root . old; exec /p input'";
    for script in [container, "exec chroot root /p input"] {
        let profile = scene.start(script).profile();
        assert_eq!(own(longest_sleep(&profile)), CALLERS[..3], "{profile}");
    }
}
