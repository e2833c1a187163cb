use std::process::Command;

#[test]
fn the_schema_in_the_docs_is_the_one_that_the_types_generate() {
    let printed = Command::new(env!("CARGO_BIN_EXE_tracer"))
        .arg("schema")
        .output()
        .unwrap();
    let committed = std::fs::read("../docs/dump.schema.json").unwrap();
    assert!(
        printed.stdout == committed,
        "run `tracer schema > docs/dump.schema.json`"
    );
}
