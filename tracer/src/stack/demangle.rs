//! Symbols as their authors wrote them.

/// Only what is marked as mangled is decoded: to the C++ rules, a C function `b` is the type `bool`.
pub fn demangle(symbol: &str) -> String {
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        return format!("{rust:#}");
    }
    let cpp = symbol
        .starts_with("_Z")
        .then(|| cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok());
    // glibc's debug files name each function by its internal alias.
    cpp.flatten()
        .unwrap_or_else(|| symbol.trim_start_matches("__GI_").to_owned())
}

#[test]
fn only_mangled_names_change() {
    let names = [
        "b",
        "_ZN2db4waitEi",
        "_ZN3std6thread5sleep17h0123456789abcdefE",
        "__GI___poll",
    ];
    assert_eq!(
        names.map(demangle),
        ["b", "db::wait(int)", "std::thread::sleep", "__poll"]
    );
}
