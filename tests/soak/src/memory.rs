//! Whether one process's memory stays flat while Machines come and go.

use std::fmt;

/// The controller keeps some state for a few minutes after each deletion. With fewer lifetimes, that state
/// has not levelled off.
pub(crate) const FEWEST_LIFETIMES: usize = 3000;
const TOLERANCE: f64 = 1.1;

/// The resident memory of the last leader, in MiB, with how many lifetimes had passed.
#[derive(Default)]
pub(crate) struct Memory {
    process: u32,
    samples: Vec<(usize, f64)>,
}

impl Memory {
    pub(crate) fn note(&mut self, process: u32, lifetimes: usize, mebibytes: f64) {
        if std::mem::replace(&mut self.process, process) != process {
            self.samples.clear();
        }
        self.samples.push((lifetimes, mebibytes));
    }

    /// Returns `None` if the process has handled too few Machines to tell.
    pub(crate) fn is_flat(&self) -> Option<bool> {
        let [_, _, middle, _, last] = self.fifths();
        (self.lifetimes() >= FEWEST_LIFETIMES).then_some(last <= middle * TOLERANCE)
    }

    fn lifetimes(&self) -> usize {
        self.samples.first().zip(self.samples.last()).map_or(0, |(first, last)| last.0 - first.0)
    }

    /// The peak in each fifth of the samples.
    fn fifths(&self) -> [f64; 5] {
        let mut fifths = self.samples.chunks(self.samples.len().div_ceil(5).max(1));
        [(); 5].map(|()| fifths.next().into_iter().flatten().map(|sample| sample.1).fold(0.0, f64::max))
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lifetimes = self.lifetimes();
        let Some(is_flat) = self.is_flat() else {
            return write!(
                f,
                "not judged: one leader saw {lifetimes} lifetimes, and it takes {FEWEST_LIFETIMES}"
            );
        };
        let (verdict, fifths) =
            (if is_flat { "flat" } else { "GROWING" }, self.fifths().map(|it| format!("{it:.1}")));
        write!(f, "{verdict}: {} MiB in the fifths of one leader's {lifetimes} lifetimes", fifths.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(count: u16, sample: fn(u16) -> (u32, f64)) -> Option<bool> {
        let mut memory = Memory::default();
        (0..count).for_each(|at| memory.note(sample(at).0, at.into(), sample(at).1));
        memory.is_flat()
    }

    #[test]
    fn tells_a_leak_from_a_warm_up_and_only_in_one_long_lived_process() {
        assert_eq!(judge(4000, |at| (1, 20.0 + f64::from(at.min(1500)) / 100.0)), Some(true));
        assert_eq!(judge(4000, |at| (1, 20.0 + f64::from(at) / 500.0)), Some(false));
        assert_eq!(judge(4000, |at| (u32::from(at / 2000), 20.0)), None);
    }
}
