//! The CPU time and memory that a process has used, from Linux's `/proc`.

use std::{collections::HashSet, fs, path::Path, time::Duration};

use anyhow::{Context, Result};

/// The CPU time, in user and kernel mode together.
pub fn cpu(process: u32) -> Result<Duration> {
    let stat = read(process, "stat")?;
    // The program's name comes before these fields, and can contain spaces.
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
    let ticks: u32 = fields.map(str::parse::<u32>).sum::<Result<_, _>>()?;
    Ok(Duration::from_secs(ticks.into()) / u32::try_from(rustix::param::clock_ticks_per_second())?)
}

/// The resident memory, in MiB.
pub fn memory(process: u32) -> Result<f64> {
    mebibytes(process, "VmRSS:")
}

/// The peak resident memory, in MiB.
pub fn peak_memory(process: u32) -> Result<f64> {
    mebibytes(process, "VmHWM:")
}

/// The number of open file descriptors.
pub fn open_files(process: u32) -> Result<usize> {
    Ok(fs::read_dir(format!("/proc/{process}/fd")).context("this needs Linux")?.count())
}

/// The number of established TCP connections over IPv4.
pub fn connections(process: u32) -> Result<usize> {
    const ESTABLISHED: &str = "01";
    let files = fs::read_dir(format!("/proc/{process}/fd")).context("this needs Linux")?;
    let targets: HashSet<_> = files.filter_map(|file| fs::read_link(file.ok()?.path()).ok()).collect();
    let is_ours = |line: &&str| match line.split_whitespace().collect::<Vec<_>>().as_slice() {
        [_, _, _, ESTABLISHED, _, _, _, _, _, inode, ..] => {
            targets.contains(Path::new(&format!("socket:[{inode}]")))
        }
        _ => false,
    };
    Ok(read(process, "net/tcp")?.lines().filter(is_ours).count())
}

fn mebibytes(process: u32, field: &str) -> Result<f64> {
    let status = read(process, "status")?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
    Ok(value.with_context(|| format!("process {process} has ended"))?.trim().parse::<f64>()? / 1024.0)
}

fn read(process: u32, file: &str) -> Result<String> {
    let path = format!("/proc/{process}/{file}");
    fs::read_to_string(&path).with_context(|| format!("cannot read {path}; this needs Linux"))
}
