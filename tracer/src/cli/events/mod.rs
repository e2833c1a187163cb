//! `tracer events`: tracepoints one by one, live or from a file.

mod args;
mod bystanders;
mod feed;
mod filter;
mod live;
mod running;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;

pub use self::args::Args;
use self::args::Format;
use self::filter::Filter;
use super::recording;
use crate::host::tracefs::Tracefs;
use crate::perf::sched;
use crate::perf::tasks::Tasks;
use crate::sink::destination::Destination;
use crate::text::escaped;
use crate::tracepoint::Patterns;

pub async fn run(args: Args) -> Result<ExitCode> {
    match (&args.list, &args.input) {
        (Some(glob), _) => list(&args, glob)?,
        (None, Some(path)) => replay(&args, path)?,
        (None, None) => return live::trace(&args).await,
    }
    Ok(ExitCode::SUCCESS)
}

fn list(args: &Args, glob: &str) -> Result<()> {
    let names = match &args.input {
        Some(path) => recording::open(path, true)?
            .metadata()
            .catalog
            .types()
            .iter()
            .map(|event| event.name.clone())
            .collect(),
        None => (Tracefs::open().and_then(|tracefs| tracefs.names()))
            .map_err(crate::tracepoint::Error::Tracefs)?,
    };
    let wanted = if glob.is_empty() {
        args.events().unwrap_or("*".into())
    } else {
        glob.into()
    };
    let names =
        Patterns::new(&wanted).select(&names.iter().map(String::as_str).collect::<Vec<_>>())?;
    let lines: String = names
        .iter()
        .map(|name| format!("{}\n", escaped(name)))
        .collect();
    let mut to = if args.out.output.is_some() {
        args.out.open(false)
    } else {
        Destination::stdout()
    }?;
    Ok(to.write_all(lines.as_bytes())?)
}

fn replay(args: &Args, path: &Path) -> Result<()> {
    let (format, selection) = (args.format()?, args.watch.selection());
    recording::refuse_cgroups(&selection)?;
    let mut reader = recording::open(path, args.out.output.is_none())?;
    let catalog = &reader.metadata().catalog;
    if format == Format::Perfetto && !catalog.has(sched::SWITCH) {
        crate::text::say(format_args!(
            "tracer: warning: {}",
            catalog.lack("no sched_switch to draw", "perf sched record -- sleep 10")
        ));
    }
    let tasks = Tasks::new(selection.tree.iter().map(|root| root.0).collect());
    let mut filter = Filter::new(catalog, selection);
    if let Some(events) = args.events() {
        filter.keep_only(catalog, &events)?;
    }
    let mut feed = args.feed(catalog, filter, tasks)?;
    while !feed.is_full() && reader.advance() {
        while let Some(record) = reader.pop() {
            feed.add(&record)?;
        }
        feed.flush()?;
    }
    recording::close(reader, path);
    Ok(())
}
