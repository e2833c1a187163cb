//! The messages of Perfetto's trace format that a timeline needs, with its field numbers.

use prost::Message;

/// Traces may be joined end to end, so each packet can be written as a trace of its own.
#[derive(Message)]
pub struct Trace {
    #[prost(message, repeated, tag = "1")]
    pub packet: Vec<TracePacket>,
}

#[derive(Message)]
pub struct TracePacket {
    #[prost(message, optional, tag = "1")]
    pub ftrace_events: Option<FtraceEventBundle>,
    #[prost(message, optional, tag = "2")]
    pub process_tree: Option<ProcessTree>,
    #[prost(uint64, optional, tag = "8")]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    pub trusted_packet_sequence_id: u32,
}

#[derive(Message)]
pub struct ProcessTree {
    #[prost(message, repeated, tag = "1")]
    pub processes: Vec<Process>,
    #[prost(message, repeated, tag = "2")]
    pub threads: Vec<Thread>,
}

#[derive(Message)]
pub struct Process {
    #[prost(int32, required, tag = "1")]
    pub pid: i32,
    #[prost(int32, required, tag = "2")]
    pub ppid: i32,
    #[prost(string, repeated, tag = "3")]
    pub cmdline: Vec<String>,
}

#[derive(Message)]
pub struct Thread {
    #[prost(int32, required, tag = "1")]
    pub tid: i32,
    #[prost(int32, required, tag = "3")]
    pub tgid: i32,
}

#[derive(Message)]
pub struct FtraceEventBundle {
    #[prost(uint32, required, tag = "1")]
    pub cpu: u32,
    #[prost(message, repeated, tag = "2")]
    pub event: Vec<FtraceEvent>,
    #[prost(bool, tag = "3")]
    pub lost_events: bool,
}

#[derive(Message)]
pub struct FtraceEvent {
    #[prost(uint64, required, tag = "1")]
    pub timestamp: u64,
    #[prost(uint32, required, tag = "2")]
    pub pid: u32,
    #[prost(oneof = "Payload", tags = "4, 20, 114, 327")]
    pub payload: Option<Payload>,
}

#[derive(prost::Oneof)]
pub enum Payload {
    #[prost(message, tag = "4")]
    SchedSwitch(SchedSwitch),
    #[prost(message, tag = "20")]
    SchedWaking(SchedWaking),
    #[prost(message, tag = "114")]
    SchedWakeupNew(SchedWaking),
    #[prost(message, tag = "327")]
    Generic(GenericEvent),
}

#[derive(Message)]
pub struct SchedSwitch {
    #[prost(string, required, tag = "1")]
    pub prev_comm: String,
    #[prost(int32, required, tag = "2")]
    pub prev_pid: i32,
    #[prost(int32, required, tag = "3")]
    pub prev_prio: i32,
    #[prost(int64, required, tag = "4")]
    pub prev_state: i64,
    #[prost(string, required, tag = "5")]
    pub next_comm: String,
    #[prost(int32, required, tag = "6")]
    pub next_pid: i32,
    #[prost(int32, required, tag = "7")]
    pub next_prio: i32,
}

#[derive(Message)]
pub struct SchedWaking {
    #[prost(string, required, tag = "1")]
    pub comm: String,
    #[prost(int32, required, tag = "2")]
    pub pid: i32,
    #[prost(int32, required, tag = "3")]
    pub prio: i32,
    #[prost(int32, required, tag = "5")]
    pub target_cpu: i32,
}

#[derive(Message)]
pub struct GenericEvent {
    #[prost(string, required, tag = "1")]
    pub event_name: String,
    #[prost(message, repeated, tag = "2")]
    pub field: Vec<GenericField>,
}

#[derive(Message)]
pub struct GenericField {
    #[prost(string, required, tag = "1")]
    pub name: String,
    #[prost(string, optional, tag = "3")]
    pub str_value: Option<String>,
    #[prost(int64, optional, tag = "4")]
    pub int_value: Option<i64>,
}
