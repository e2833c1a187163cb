//! Loads the eBPF object, attaches its hooks, and runs the programs that the reader calls itself.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use aya::maps::{Map, MapData};
use aya::programs::perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent};
use aya::programs::{
    BtfTracePoint, FEntry, FExit, Iter, PerfEvent, ProgramError, RawTracePoint,
    RawTracePointRunOptions, TestRun,
};
use aya::{Btf, Ebpf, EbpfLoader};
use bytemuck::Pod;
use rustix::process::{Resource, Rlimit, setrlimit};
use tracer_common::abi::{ABSENT, Config};

use super::hooks::{
    self, ARRIVAL_HOOK, OLD_SOCKET_HOOKS, SENDPAGE_HOOK, SOCKET_HOOKS, STALL_HOOKS,
};
use super::layout::Kernel;
use super::{calls, patch, requirements, sizes};
use crate::host::{cpus, perf_policy};
use crate::model::Field;
use crate::sys::shared::SharedArray;

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/tracer.bpf.o");

static OLD_KERNELS_OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/old-kernels.bpf.o");

pub const SOCKET_FUNCTIONS_LACK: &str = "this kernel has no sock_recv_length tracepoint (Linux 6.3), so a Unix socket's read \
     that began before tracer is not seen, and that request has no time of its first read";
pub const NO_STACKS: &str = "stacks need the BPF of Linux 5.15, or on arm64 of 5.18";
const COMMANDS: [&str; 4] = ["calibrate", "flush", "read_quota", "read_memory"];

/// Nothing is pinned, so however this process ends, the kernel drops all of it.
pub struct Program {
    ebpf: Ebpf,
    /// The fdinfo of each hook on a tracepoint.
    hook_infos: Vec<File>,
    pub memory_bytes: u64,
    /// Whether this is the object for old kernels.
    pub is_old: bool,
    /// Whether the hooks can tell that a thread waits for a lock in the kernel.
    pub sees_locks: bool,
    /// Why requests can't be timed, if that was asked for.
    pub no_requests: Option<String>,
    /// Whether they are timed by [`OLD_SOCKET_HOOKS`].
    pub traces_socket_functions: bool,
    /// Whether, of the memory stalls on a CPU, the hooks time only reclaim and compaction.
    pub times_only_reclaim: bool,
}

impl Program {
    /// Attaches the best that the kernel takes. A version number says little of that, so this tries.
    ///
    /// The hooks do nothing until a window is published.
    pub fn attach(kernel: &Kernel, config: &mut Config, cpus: u32) -> Result<Self> {
        // Before 5.11 maps count against this limit. Where it can't be raised, it may be enough.
        let _ = setrlimit(
            Resource::Memlock,
            Rlimit {
                current: None,
                maximum: None,
            },
        );
        let mut refusal = None;
        for is_old in [false, true]
            .into_iter()
            .filter(|&is_old| is_old || kernel.has_typed_helpers)
        {
            if is_old && config.mode.has_log() {
                config.stacks = 0;
            } else if is_old && config.stacks != 0 {
                break;
            }
            let mut first_error = None;
            // Some verifiers refuse the helper that gives a counter's times. With no JIT, no kernel function can be called.
            let casts = [kernel.layout.cast_function, 0]
                .into_iter()
                .skip(usize::from(is_old || kernel.layout.cast_function == 0));
            let times = [1, 0]
                .into_iter()
                .take(1 + usize::from(config.counters > 0));
            for (cast_function, have_times) in
                casts.flat_map(|cast| times.clone().map(move |has| (cast, has)))
            {
                (config.layout.cast_function, config.counters_have_times) =
                    (cast_function, have_times);
                match Self::attach_object(kernel, config, cpus, is_old) {
                    Err(error) if error.is::<ProgramError>() => {
                        first_error = first_error.or(Some(error))
                    }
                    outcome => return outcome.map_err(requirements::explain),
                }
            }
            refusal = refusal.or(first_error);
        }
        let no_stacks = format!("{NO_STACKS}. `tracer run --blame` works without them");
        Err(match refusal.map(requirements::explain) {
            Some(error) if config.stacks != 0 => error.context(no_stacks),
            refusal => refusal.unwrap_or(anyhow!(no_stacks)),
        })
    }

    fn attach_object(kernel: &Kernel, config: &Config, cpus: u32, is_old: bool) -> Result<Self> {
        let mut loader = EbpfLoader::new();
        // The object has no relocations, and this frees the loader's own copy of the BTF.
        loader.btf(None);
        let calls = calls::table();
        loader.override_global("CALLS", &calls, true);
        let object = patch::fitted(if is_old { OLD_KERNELS_OBJECT } else { OBJECT }, config)?;
        for (name, size) in sizes::of_maps(config, cpus) {
            loader.map_max_entries(name, size);
        }
        let mut program = Self {
            ebpf: loader
                .load(bytemuck::cast_slice(&object))
                .context("can't create the kernel maps")?,
            hook_infos: Vec::new(),
            memory_bytes: 0,
            is_old,
            sees_locks: kernel.tracepoints.contains("contention_begin"),
            no_requests: None,
            traces_socket_functions: false,
            times_only_reclaim: false,
        };
        let maps = program.ebpf.maps().filter_map(|(_, map)| data(map));
        program.memory_bytes = maps.map(|map| memory_bytes(map.fd().as_fd())).sum();

        let btf = Btf::from_sys_fs()?;
        let has_stalls = !kernel.unavailable.contains_key(Field::MemoryStall.name());
        let needs_reclaim = has_stalls
            && STALL_HOOKS
                .iter()
                .any(|name| program.load(name, &btf).is_err());
        program.times_only_reclaim = needs_reclaim;
        for name in hooks::needed(kernel, config, needs_reclaim)
            .chain(COMMANDS)
            .chain(["scan_tasks"])
            .chain(config.mode.has_log().then_some("find_states"))
            .chain(hooks::samplers(config))
        {
            (program.load(name, &btf)).with_context(|| format!("the kernel refused `{name}`"))?;
        }
        if config.connections != 0 {
            program.attach_to_sockets(kernel, &btf)?;
        }
        Ok(program)
    }

    fn attach_to_sockets(&mut self, kernel: &Kernel, btf: &Btf) -> Result<()> {
        if kernel.layout.sockets.tcp_written == ABSENT {
            self.no_requests = Some("this kernel has no TCP (it needs CONFIG_INET)".into());
            return Ok(());
        }
        let has_tracepoints = kernel.tracepoints.contains(ARRIVAL_HOOK);
        // Unix sockets may be a module, whose structures are not known.
        let has_unix = kernel.layout.sockets.unix_peer != ABSENT;
        let hooks = if has_tracepoints {
            &SOCKET_HOOKS[..]
        } else {
            &OLD_SOCKET_HOOKS
        };
        let hooks = hooks
            .iter()
            .copied()
            .filter(|name| has_unix || !name.starts_with("unix"));
        let sendpage = kernel.has_sendpage.then_some(SENDPAGE_HOOK);
        for name in sendpage
            .into_iter()
            .chain(hooks)
            .chain(["find_sockets", "sweep_connections"])
        {
            let Err(error) = self.load(name, btf) else {
                continue;
            };
            if name != SENDPAGE_HOOK {
                return Err(error.context(format!("the kernel refused `{name}`")));
            }
            // It is the first, and every kernel without the tracepoints has it.
            let mut reason = format!(
                "before Linux 6.5 requests are timed by tracing functions (fentry), which this kernel refused: {error:#}"
            );
            reason.truncate(reason.find('\n').unwrap_or(reason.len()));
            self.no_requests = Some(reason);
            return Ok(());
        }
        self.traces_socket_functions = !has_tracepoints && has_unix;
        Ok(())
    }

    fn load(&mut self, name: &str, btf: &Btf) -> Result<()> {
        let program = self
            .ebpf
            .program_mut(name)
            .context("it is not in the object")?;
        if let Ok(hook) = <&mut BtfTracePoint>::try_from(&mut *program) {
            hook.load(name, btf)?;
            hook.attach()?;
            self.hook_infos
                .extend(File::open(info_path(hook.fd()?.as_fd())));
        } else if let Ok(hook) = <&mut FEntry>::try_from(&mut *program) {
            hook.load(name, btf)?;
            hook.attach()?;
        } else if let Ok(hook) = <&mut FExit>::try_from(&mut *program) {
            hook.load(name, btf)?;
            hook.attach()?;
        } else if let Ok(iterator) = <&mut Iter>::try_from(&mut *program) {
            iterator.load(
                if name == "find_sockets" {
                    "task_file"
                } else {
                    "task"
                },
                btf,
            )?;
        } else if let Ok(sampler) = <&mut PerfEvent>::try_from(&mut *program) {
            sampler.load()?;
        } else {
            <&mut RawTracePoint>::try_from(&mut *program)?.load()?;
        }
        self.memory_bytes += memory_bytes(program.fd()?.as_fd());
        Ok(())
    }

    /// Samples whoever runs on each CPU, by a timer that needs no PMU.
    pub fn start_timers(&mut self, name: &str, period: Duration) -> Result<()> {
        let program = self.ebpf.program_mut(name).context("no such program")?;
        let sampler: &mut PerfEvent = program.try_into()?;
        for cpu in cpus::online()? {
            let (event, scope) = (
                PerfEventConfig::Software(SoftwareEvent::CpuClock),
                PerfEventScope::AllProcessesOneCpu { cpu },
            );
            match sampler.attach(
                event,
                scope,
                SamplePolicy::Period(period.as_nanos() as u64),
                false,
            ) {
                Err(ProgramError::SyscallError(e))
                    if e.io_error.kind() == io::ErrorKind::PermissionDenied =>
                {
                    bail!(
                        "can't start the timer that samples CPUs: {}",
                        perf_policy::remedy()
                    )
                }
                result => {
                    _ = result.with_context(|| format!("can't start a timer on CPU {cpu}"))?
                }
            }
        }
        Ok(())
    }

    pub fn take<T>(&mut self, name: &str) -> Result<T>
    where
        T: TryFrom<Map, Error: std::error::Error + Send + Sync + 'static>,
    {
        let map = self.ebpf.take_map(name);
        Ok(map
            .with_context(|| format!("the object has no map {name}"))?
            .try_into()?)
    }

    pub fn share<T: Pod>(&self, name: &str) -> Result<SharedArray<T>> {
        let Some(Map::Array(array)) = self.ebpf.map(name) else {
            bail!("the object has no array {name}");
        };
        let length = array.info()?.max_entries() as usize;
        SharedArray::map(array.fd().as_fd(), length).with_context(|| format!("can't map {name}"))
    }

    pub fn descriptor(&self, name: &str) -> Result<BorrowedFd<'_>> {
        let map = self.ebpf.map(name).and_then(data);
        Ok(map
            .with_context(|| format!("the object has no map {name}"))?
            .fd()
            .as_fd())
    }

    pub fn logger(&mut self) -> Result<aya_log::EbpfLogger<&'static dyn log::Log>> {
        Ok(aya_log::EbpfLogger::init(&mut self.ebpf)?)
    }

    /// Runs one of `COMMANDS`, here or on `cpu`. Nothing runs on a CPU that is offline.
    pub fn run(&self, name: &str, argument: u64, cpu: Option<u32>) -> Result<()> {
        let program = self.ebpf.program(name).context("no such program")?;
        let mut options = RawTracePointRunOptions::new();
        (options.args[0], options.cpu) = (argument, cpu);
        match <&RawTracePoint>::try_from(program)?.test_run(options) {
            Err(ProgramError::SyscallError(e))
                if e.io_error.raw_os_error() == Some(libc::ENXIO) => {}
            result => _ = result.with_context(|| format!("can't run `{name}`"))?,
        }
        Ok(())
    }

    /// Runs an iterator on every thread in this pid namespace, or on every file of theirs.
    pub fn iterate(&mut self, name: &str) -> Result<()> {
        let program = self.ebpf.program_mut(name).context("no such iterator")?;
        let iterator: &mut Iter = program.try_into()?;
        let link = iterator.attach()?;
        let mut threads = iterator.take_link(link)?.into_file()?;
        // It prints nothing, and the kernel pauses such an iterator after each million tasks.
        while let Err(error) = io::copy(&mut threads, &mut io::sink()) {
            if error.kind() != io::ErrorKind::WouldBlock {
                return Err(error).context("can't list the threads");
            }
        }
        Ok(())
    }

    /// How often the kernel has skipped a hook because it was already running.
    pub fn recursion_misses(&self) -> u64 {
        let mut text = [0; 1024];
        let misses = self.hook_infos.iter().map(|info| {
            let length = info.read_at(&mut text, 0).unwrap_or(0);
            info_value(&text[..length], "recursion_misses:")
        });
        misses.sum()
    }
}

fn data(map: &Map) -> Option<&MapData> {
    match map {
        Map::Array(data)
        | Map::HashMap(data)
        | Map::PerCpuArray(data)
        | Map::PerfEventArray(data)
        | Map::RingBuf(data)
        | Map::Stack(data) => Some(data),
        _ => None,
    }
}

fn info_path(fd: BorrowedFd) -> String {
    format!("/proc/self/fdinfo/{}", fd.as_raw_fd())
}

fn memory_bytes(fd: BorrowedFd) -> u64 {
    info_value(&fs::read(info_path(fd)).unwrap_or_default(), "memlock:")
}

fn info_value(info: &[u8], key: &str) -> u64 {
    let info = String::from_utf8_lossy(info);
    let value = info.lines().find_map(|line| line.strip_prefix(key));
    value
        .and_then(|value| value.trim().parse().ok())
        .unwrap_or(0)
}
