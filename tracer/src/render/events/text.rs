//! An event as a line for people.

use std::convert::Infallible;
use std::io::Write;

use super::encoder::{Encoder, for_each_field, running};
use crate::perf::format::Value;
use crate::perf::record::{Loss, Sample};
use crate::perf::tasks::Tasks;
use crate::text::bytes::{push_padded, push_time};
use crate::text::escaped;
use crate::text::units::counted;

pub(crate) struct Text;

impl Encoder for Text {
    fn event(
        &mut self,
        out: &mut Vec<u8>,
        sample: &Sample,
        tasks: &Tasks,
        _: &mut dyn FnMut(u32) -> bool,
    ) {
        push_time_and_cpu(out, sample.time_ns, sample.cpu);
        let (_, tid, comm) = running(sample, tasks);
        push_padded(out, &escaped(comm.unwrap_or("?")), 16, b' ');
        push_padded(
            out,
            itoa::Buffer::new().format(tid.map_or(-1, i64::from)),
            8,
            b' ',
        );
        out.push(b' ');
        push_escaped(out, sample.event.name.as_bytes());
        out.push(b':');
        let Ok(()) = for_each_field::<Infallible>(sample, |name, value| {
            out.extend_from_slice(if name == "next_comm" { b" ==> " } else { b" " });
            push_escaped(out, name.as_bytes());
            out.push(b'=');
            match value {
                Value::Signed(number) => {
                    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes())
                }
                Value::Unsigned(number) => {
                    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes())
                }
                Value::Text(text) => push_escaped(out, text),
                _ => write!(out, "{value}").expect("memory takes any write"),
            }
            Ok(())
        });
        out.push(b'\n');
    }

    fn loss(&mut self, out: &mut Vec<u8>, loss: Loss) {
        push_time_and_cpu(out, loss.time_ns, loss.cpu);
        out.extend(format!("LOST {}\n", counted(loss.count, "event")).bytes());
    }
}

fn push_time_and_cpu(out: &mut Vec<u8>, time_ns: Option<u64>, cpu: Option<u32>) {
    if let Some(time_ns) = time_ns {
        push_time(out, time_ns, 16);
        out.push(b' ');
    }
    if let Some(cpu) = cpu {
        out.push(b'[');
        push_padded(out, itoa::Buffer::new().format(cpu), 3, b'0');
        out.extend_from_slice(b"] ");
    }
}

#[inline]
fn push_escaped(out: &mut Vec<u8>, text: &[u8]) {
    if text.iter().all(|byte| (b' '..=b'~').contains(byte)) {
        out.extend_from_slice(text);
    } else {
        out.extend_from_slice(escaped(&String::from_utf8_lossy(text)).as_bytes());
    }
}
