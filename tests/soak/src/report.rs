use std::{collections::BTreeMap, fmt, time::Duration};

use crate::{checker::Violation, memory::Memory};

const EXAMPLES: usize = 10;

/// The result of a soak.
pub struct Report {
    pub(crate) seed: u64,
    pub(crate) took: Duration,
    /// The number of Machines that the watches saw.
    pub(crate) lifetimes: usize,
    pub(crate) pods: usize,
    pub(crate) faults: BTreeMap<&'static str, usize>,
    pub(crate) violations: Vec<(Violation, String)>,
    pub(crate) memory: Memory,
    /// Why the run failed, other than by a violation.
    pub(crate) error: Option<String>,
}

impl Report {
    /// Whether every promise held.
    pub fn is_clean(&self) -> bool {
        self.violations.is_empty() && self.memory.is_flat() != Some(false) && self.error.is_none()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, took, lifetimes, pods, .. } = self;
        writeln!(f, "Seed {seed}: {lifetimes} Machines and {pods} Pods in {} s\n\nFaults:", took.as_secs())?;
        for (fault, count) in &self.faults {
            writeln!(f, "{count:>7} {fault}")?;
        }
        writeln!(f, "\nFound:")?;
        for (violation, title) in Violation::ALL {
            let cases = || self.violations.iter().filter(move |(found, _)| *found == violation);
            writeln!(f, "{:>7} {title}", cases().count())?;
            cases().take(EXAMPLES).try_for_each(|(_, case)| writeln!(f, "          {case}"))?;
        }
        writeln!(f, "\nMemory is {}", self.memory)?;
        self.error.iter().try_for_each(|error| writeln!(f, "The run ended early: {error}"))
    }
}
