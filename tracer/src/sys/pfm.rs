//! libpfm4, loaded at run time. The layouts are its 64-bit ABI 0, which later versions still accept.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use libloading::Library;
use perf_event_open_sys::bindings::{PERF_ATTR_SIZE_VER1, perf_event_attr};

const SUCCESS: c_int = 0;
const NOT_FOUND: c_int = -4;
const OS_PERF_EVENT: c_int = 1;
/// Kernel, user and hypervisor.
const EVERY_PRIVILEGE: c_int = 0x01 | 0x08 | 0x10;
const PMU_CORE: c_int = 1;
const PMU_UNCORE: c_int = 2;
const PMU_IS_PRESENT: u32 = 1;
const ATTRIBUTE_UNIT_MASK: c_int = 1;
/// The real bound is a compile-time constant that grows with each release: about 530 in 4.13.
const PMU_ID_BOUND: c_int = 4096;

/// A string that libpfm4 owns, or null.
#[repr(transparent)]
#[derive(Default)]
struct Text(*const c_char);

impl Text {
    fn to_owned_string(&self) -> String {
        if self.0.is_null() {
            return String::new();
        }
        // SAFETY: only libpfm4 sets the pointer, to a terminated string in its tables, and it is never unloaded.
        unsafe { CStr::from_ptr(self.0) }
            .to_string_lossy()
            .into_owned()
    }
}

#[repr(C)]
#[derive(Default)]
struct PmuInfo {
    name: Text,
    _description: Text,
    size: usize,
    _id: c_int,
    kind: c_int,
    _event_count: c_int,
    first_event: c_int,
    _counters: [c_int; 3],
    flags: u32,
}

#[repr(C)]
#[derive(Default)]
struct EventInfo {
    name: Text,
    description: Text,
    _equivalent: Text,
    size: usize,
    _code: u64,
    _identity: [c_int; 3],
    attribute_count: c_int,
    _flags: [u32; 2],
}

#[repr(C)]
#[derive(Default)]
struct AttributeInfo {
    name: Text,
    description: Text,
    _equivalent: Text,
    size: usize,
    _code: u64,
    kind: c_int,
    _flags: [u32; 3],
    _default: u64,
}

#[repr(C)]
struct EncodeArgument {
    attr: *mut perf_event_attr,
    full_name: *mut *mut c_char,
    size: usize,
    _results: [c_int; 4],
}

/// A PMU that libpfm4 found on this machine.
pub(crate) struct PfmPmu {
    pub name: String,
    pub is_core: bool,
    first_event: c_int,
}

/// The loaded and initialised library.
pub(crate) struct Pfm {
    encode: unsafe extern "C" fn(*const c_char, c_int, c_int, *mut EncodeArgument) -> c_int,
    pmu_info: unsafe extern "C" fn(c_int, *mut PmuInfo) -> c_int,
    event_info: unsafe extern "C" fn(c_int, c_int, *mut EventInfo) -> c_int,
    attribute_info: unsafe extern "C" fn(c_int, c_int, c_int, *mut AttributeInfo) -> c_int,
    next_event: unsafe extern "C" fn(c_int) -> c_int,
    describe_error: unsafe extern "C" fn(c_int) -> Text,
    _library: Library,
}

impl Pfm {
    /// The library, if it is installed. It has global state, so one thread uses it at a time.
    pub(crate) fn lock() -> Option<MutexGuard<'static, Pfm>> {
        static PFM: LazyLock<Option<Mutex<Pfm>>> = LazyLock::new(|| Pfm::load().map(Mutex::new));
        Some(PFM.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn load() -> Option<Pfm> {
        // SAFETY: libpfm4 has no constructors with preconditions, each type is the one that pfmlib.h
        // declares, and the pointers are kept beside the library that they point into.
        unsafe {
            let library = Library::new("libpfm.so.4").ok()?;
            let initialize: unsafe extern "C" fn() -> c_int =
                *library.get(b"pfm_initialize").ok()?;
            (initialize() == SUCCESS).then_some(Pfm {
                encode: *library.get(b"pfm_get_os_event_encoding").ok()?,
                pmu_info: *library.get(b"pfm_get_pmu_info").ok()?,
                event_info: *library.get(b"pfm_get_event_info").ok()?,
                attribute_info: *library.get(b"pfm_get_event_attr_info").ok()?,
                next_event: *library.get(b"pfm_get_event_next").ok()?,
                describe_error: *library.get(b"pfm_strerror").ok()?,
                _library: library,
            })
        }
    }

    /// Encodes an event: `None` if there is no such event, and libpfm4's complaint if its attributes are wrong.
    pub(crate) fn encode(&self, name: &str) -> Result<Option<perf_event_attr>, String> {
        let Ok(name) = CString::new(name) else {
            return Ok(None);
        };
        // This version ends with `config2`, the last field of interest.
        let mut attr = perf_event_attr::default();
        attr.size = PERF_ATTR_SIZE_VER1;
        let mut argument = EncodeArgument {
            attr: &mut attr,
            full_name: ptr::null_mut(),
            size: size_of::<EncodeArgument>(),
            _results: [0; 4],
        };
        // SAFETY: the name is terminated, and both structures are at least as long as their `size` says.
        match unsafe { (self.encode)(name.as_ptr(), EVERY_PRIVILEGE, OS_PERF_EVENT, &mut argument) }
        {
            SUCCESS => Ok(Some(attr)),
            NOT_FOUND => Ok(None),
            // SAFETY: the function takes any code.
            code => Err(unsafe { (self.describe_error)(code) }.to_owned_string()),
        }
    }

    /// This machine's hardware PMUs.
    pub(crate) fn pmus(&self) -> Vec<PfmPmu> {
        let present = |id| {
            let mut info = PmuInfo {
                size: size_of::<PmuInfo>(),
                ..Default::default()
            };
            // SAFETY: `info` is as long as its `size` says, and an unknown id is an error.
            let known = unsafe { (self.pmu_info)(id, &mut info) } == SUCCESS;
            let is_hardware = matches!(info.kind, PMU_CORE | PMU_UNCORE);
            (known && is_hardware && info.flags & PMU_IS_PRESENT != 0).then(|| PfmPmu {
                name: info.name.to_owned_string(),
                is_core: info.kind == PMU_CORE,
                first_event: info.first_event,
            })
        };
        (0..PMU_ID_BOUND).filter_map(present).collect()
    }

    /// The name and description of each event of a PMU, as `EVENT:MASK` where it has unit masks.
    pub(crate) fn events(&self, pmu: &PfmPmu) -> Vec<(String, String)> {
        let mut events = Vec::new();
        let mut index = pmu.first_event;
        let mut info = EventInfo {
            size: size_of::<EventInfo>(),
            ..Default::default()
        };
        // SAFETY: `info` is as long as its `size` says, and the index after the last, -1, is an error.
        while unsafe { (self.event_info)(index, OS_PERF_EVENT, &mut info) } == SUCCESS {
            let name = info.name.to_owned_string();
            let before = events.len();
            let masks = (0..info.attribute_count).filter_map(|nth| self.unit_mask(index, nth));
            events.extend(masks.map(|(mask, description)| (format!("{name}:{mask}"), description)));
            if events.len() == before {
                events.push((name, info.description.to_owned_string()));
            }
            // SAFETY: the function takes any index.
            index = unsafe { (self.next_event)(index) };
        }
        events
    }

    fn unit_mask(&self, event: c_int, nth: c_int) -> Option<(String, String)> {
        let mut info = AttributeInfo {
            size: size_of::<AttributeInfo>(),
            ..Default::default()
        };
        // SAFETY: `info` is as long as its `size` says, and an index out of range is an error.
        let known =
            unsafe { (self.attribute_info)(event, nth, OS_PERF_EVENT, &mut info) } == SUCCESS;
        (known && info.kind == ATTRIBUTE_UNIT_MASK).then(|| {
            (
                info.name.to_owned_string(),
                info.description.to_owned_string(),
            )
        })
    }
}
