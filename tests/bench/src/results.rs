use std::{collections::BTreeMap, time::Duration};

/// A quantity that the benchmark measures. Lower is better for every metric.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
#[expect(missing_docs, reason = "`describe` names each metric")]
pub enum Metric {
    UpTime,
    UpWrites,
    UpReads,
    RestWrites,
    RestConnections,
    UpgradeTime,
    UpgradeWrites,
    UpgradeReads,
    RestartLag,
    DownTime,
    DownWrites,
    DownReads,
    BurstLag,
    SingleLag,
    PodEnded,
    EvictionAllowed,
    VolumeDetached,
    Cpu,
    PeakMemory,
    ServerCpu,
}

impl Metric {
    /// The metric's name and unit.
    pub(crate) fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::UpTime => ("Create all", " s"),
            Self::UpWrites => ("Writes to create one", ""),
            Self::UpReads => ("Reads to create one", ""),
            Self::RestWrites => ("Writes while idle, in all", ""),
            Self::RestConnections => ("Open connections while idle", ""),
            Self::UpgradeTime => ("Rolling upgrade", " s"),
            Self::UpgradeWrites => ("Writes to replace one", ""),
            Self::UpgradeReads => ("Reads to replace one", ""),
            Self::RestartLag => ("Process start to first Node gone", " s"),
            Self::DownTime => ("Delete all", " s"),
            Self::DownWrites => ("Writes to delete one", ""),
            Self::DownReads => ("Reads to delete one", ""),
            Self::BurstLag => ("Instance gone to Node gone, deleting all, p99", " ms"),
            Self::SingleLag => ("Instance gone to Node gone, single Machine, median", " ms"),
            Self::PodEnded => ("Pod ended to next action, median", " ms"),
            Self::EvictionAllowed => ("Eviction allowed to next action, median", " ms"),
            Self::VolumeDetached => ("Volume detached to next action, median", " ms"),
            Self::Cpu => ("Controller CPU", " s"),
            Self::PeakMemory => ("Controller peak memory", " MiB"),
            Self::ServerCpu => ("API server and etcd CPU", " s"),
        }
    }

    pub(crate) fn show(self, value: f64) -> String {
        format!("{}{}", rounded(value), self.describe().1)
    }
}

/// The results of one target.
pub struct Results {
    /// The target's name.
    pub name: String,
    /// Metrics that do not apply to the run are missing.
    pub values: BTreeMap<Metric, f64>,
    /// Requests per Machine, by phase and by what they were, such as `("delete", "patch nodes")`.
    pub requests: BTreeMap<(&'static str, String), f64>,
}

impl Results {
    pub(crate) fn get(&self, metric: Metric) -> Option<f64> {
        self.values.get(&metric).copied()
    }

    pub(crate) fn set(&mut self, metric: Metric, value: f64) {
        self.values.insert(metric, value);
    }

    /// Stores a percentile of the samples, by nearest rank, in milliseconds.
    pub(crate) fn set_percentile(&mut self, metric: Metric, percent: usize, mut samples: Vec<Duration>) {
        samples.sort();
        let sample = samples.get((samples.len() * percent).div_ceil(100).saturating_sub(1));
        self.values.extend(sample.map(|sample| (metric, sample.as_secs_f64() * 1000.0)));
    }
}

/// Rounds to about three digits, with no trailing zeros after the decimal point.
pub(crate) fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0].into_iter().filter(|limit| value < *limit).count();
    let text = format!("{value:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').into() }
}
