use std::{collections::BTreeMap, time::Duration};

/// What is measured. Less is better in each.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
#[expect(missing_docs, reason = "`describe` says what each is")]
pub enum Measure {
    UpTime,
    UpWrites,
    UpReads,
    RestWrites,
    DownTime,
    DownWrites,
    DownReads,
    BurstLag,
    SingleLag,
    PodEnded,
    BudgetOpened,
    VolumeDetached,
    Cpu,
    PeakMemory,
    ServerCpu,
}

impl Measure {
    /// Its name and its unit.
    pub(crate) fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::UpTime => ("Bring up", " s"),
            Self::UpWrites => ("Writes to bring one up", ""),
            Self::UpReads => ("Reads to bring one up", ""),
            Self::RestWrites => ("Writes at rest, in all", ""),
            Self::DownTime => ("Delete", " s"),
            Self::DownWrites => ("Writes to delete one", ""),
            Self::DownReads => ("Reads to delete one", ""),
            Self::BurstLag => ("Instance gone to Node gone, burst, p99", " ms"),
            Self::SingleLag => ("Instance gone to Node gone, alone, median", " ms"),
            Self::PodEnded => ("Pod ended to next action, median", " ms"),
            Self::BudgetOpened => ("Budget opened to next action, median", " ms"),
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

/// What one contender came to.
pub struct Figures {
    /// The contender's.
    pub name: String,
    /// It lacks those that do not apply.
    pub values: BTreeMap<Measure, f64>,
    /// Requests per Machine, by phase and by what they were, such as `("delete", "patch nodes")`.
    pub requests: BTreeMap<(&'static str, String), f64>,
}

impl Figures {
    pub(crate) fn get(&self, measure: Measure) -> Option<f64> {
        self.values.get(&measure).copied()
    }

    pub(crate) fn set(&mut self, measure: Measure, value: f64) {
        self.values.insert(measure, value);
    }

    /// By nearest rank, in milliseconds.
    pub(crate) fn set_percentile(&mut self, measure: Measure, percent: usize, mut samples: Vec<Duration>) {
        samples.sort();
        let sample = samples.get((samples.len() * percent).div_ceil(100).saturating_sub(1));
        self.values.extend(sample.map(|sample| (measure, sample.as_secs_f64() * 1000.0)));
    }
}

/// To about three digits, and with no zeros behind the point.
pub(crate) fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0].into_iter().filter(|limit| value < *limit).count();
    let text = format!("{value:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').into() }
}
