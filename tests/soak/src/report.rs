use std::{collections::BTreeMap, fmt, time::Duration};

use crate::{checker::Breach, memory::Memory};

const EXAMPLES: usize = 10;

/// What a soak came to.
pub struct Report {
    pub(crate) seed: u64,
    pub(crate) took: Duration,
    /// As the watches counted them.
    pub(crate) lifetimes: usize,
    pub(crate) pods: usize,
    pub(crate) faults: BTreeMap<&'static str, usize>,
    pub(crate) breaches: Vec<(Breach, String)>,
    pub(crate) memory: Memory,
    /// What was wrong with the controller's processes, if anything.
    pub(crate) trouble: Option<String>,
}

impl Report {
    /// Whether every promise held.
    pub fn is_clean(&self) -> bool {
        self.breaches.is_empty() && self.memory.is_flat() != Some(false) && self.trouble.is_none()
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
        for (breach, title) in Breach::ALL {
            let cases = || self.breaches.iter().filter(move |(found, _)| *found == breach);
            writeln!(f, "{:>7} {title}", cases().count())?;
            cases().take(EXAMPLES).try_for_each(|(_, case)| writeln!(f, "          {case}"))?;
        }
        writeln!(f, "\nMemory is {}", self.memory)?;
        self.trouble.iter().try_for_each(|trouble| writeln!(f, "The run ended early: {trouble}"))
    }
}
