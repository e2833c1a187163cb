//! Tells a language's runtime by the symbols that its file exports, whatever the file is called.

use object::{Object, ObjectSymbol};

use super::elf::{Elf, section_bytes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    Jvm,
    Node,
    Python(PythonSymbols),
}

/// Addresses in the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PythonSymbols {
    /// `_PyRuntime`, which came in 3.7.
    pub state: Option<u64>,
    /// `Py_Version`, which came in 3.11.
    pub version: Option<u64>,
    /// `PyIter_Send` came in 3.10.
    pub is_from_3_10: bool,
    /// A debugging build, whose objects have a longer header.
    pub traces_references: bool,
}

impl Runtime {
    pub fn of(elf: &Elf) -> Option<Self> {
        let names = section_bytes(elf, ".dynstr")?;
        // Reading each symbol's name is slow, so the names are first searched as a whole.
        let address = |name: &str| {
            memchr::memmem::find(&names, &[name.as_bytes(), &[0]].concat())?;
            let mut defined = elf
                .dynamic_symbols()
                .filter(|symbol| !symbol.is_undefined());
            Some(defined.find(|symbol| symbol.name() == Ok(name))?.address())
        };
        if address("Py_GetVersion").is_some() {
            return Some(Self::Python(PythonSymbols {
                state: address("_PyRuntime"),
                version: address("Py_Version"),
                is_from_3_10: address("PyIter_Send").is_some(),
                traces_references: address("_Py_ForgetReference").is_some(),
            }));
        }
        let jvm = address("JNI_CreateJavaVM").map(|_| Self::Jvm);
        jvm.or_else(|| address("node_module_register").map(|_| Self::Node))
    }
}
