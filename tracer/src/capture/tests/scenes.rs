//! The captures that are committed in `tests/scenes`.

use std::fs;

use regex_lite::Regex;

use super::{in_tests, played};
use crate::capture::sample::{Told, read};

#[test]
fn the_scenes_captures_hold_nothing_of_the_machine_that_recorded_them() {
    let own_process = Regex::new(
        "^(bash|sleep|timeout|tracer.*|python3|gunicorn|curl|nginx|php-fpm8.2|redis-server|mariadbd|postgres|pgbench|\
         prometheus|java|node|shop|backend|load|future|pool|journal|sha256sum)$",
    );
    // Debian's files, the scene's own, and the folders that the debug data of Rust's and Node's releases names.
    let own_path = Regex::new(
        r"^(/|/(usr|bin|sbin|lib|run/scene|dev|proc|rustc|rust/deps|home/iojs/build)(/.*)?|/run/tracer|/tmp/(hsperfdata_|perf-).*)$",
    );
    let (own_process, own_path) = (own_process.unwrap(), own_path.unwrap());
    let (path, address) = (
        Regex::new(r"(?:^|[ (…])(/[^ :)]*)").unwrap(),
        Regex::new(r"^(\d+\.\d+\.\d+)\.\d+:|^\[.*\]:\d").unwrap(),
    );
    let files = fs::read_dir(in_tests("scenes"))
        .unwrap()
        .map(|scene| scene.unwrap().path().join("capture"));
    let files: Vec<_> = files.filter(|file| file.is_file()).collect();
    assert!(files.len() >= 36);
    for file in files {
        let mut capture = read(&fs::read(&file).unwrap()).unwrap();
        for told in played(&mut capture) {
            if let Told::Thread(who, _) = told {
                assert!(own_process.is_match(&who.process_comm), "{file:?}: {who:?}");
                assert!(
                    who.cgroup.as_deref().is_none_or(|path| path == "/"),
                    "{file:?}: {who:?}"
                );
            }
        }
        for text in &capture.names.texts {
            let is_own = path
                .captures_iter(text)
                .all(|found| own_path.is_match(&found[1]))
                && address.captures(text).is_none_or(|found| {
                    found
                        .get(1)
                        .is_some_and(|net| ["127.0.0", "10.99.0"].contains(&net.as_str()))
                });
            assert!(is_own, "{file:?}: {text}");
        }
    }
}
