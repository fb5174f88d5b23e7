//! Putting off a status that only says that a provider or a kubelet has yet to answer.
//!
//! A status is the API server's dearest write. If the answer comes at once, this one is never made, and does not stand
//! in the way of the Node's deletion. To be killed in a lull is the same as to be killed just before the write.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use machinist_api::{
    Machine,
    condition::{reasons, types},
    machine::{MachineStatus, Phase},
};

const LONGEST: Duration = Duration::from_millis(250);

pub(super) struct Lull {
    began: Instant,
    /// The Machine whose status `unwritten` is to replace.
    basis: Arc<Machine>,
    unwritten: MachineStatus,
}

impl Lull {
    /// The status that a pass starts from. If another has written meanwhile, what was put off is worked out again.
    pub(super) fn status(lull: Option<&Self>, machine: &Machine) -> MachineStatus {
        let unwritten = lull.filter(|lull| lull.basis.status == machine.status).map(|lull| &lull.unwritten);
        unwritten.or(machine.status.as_ref()).cloned().unwrap_or_default()
    }

    /// Begins or continues a lull, if `status` can wait, and says for how long.
    pub(super) fn put_off(
        lull: &mut Option<Box<Self>>,
        machine: &Arc<Machine>,
        status: &MachineStatus,
    ) -> Option<Duration> {
        let began = lull.as_ref().map_or_else(Instant::now, |lull| lull.began);
        let left =
            LONGEST.checked_sub(began.elapsed()).filter(|_| can_wait(machine.status.as_ref(), status))?;
        *lull = Some(Box::new(Self { began, basis: machine.clone(), unwritten: status.clone() }));
        Some(left)
    }
}

fn can_wait(stored: Option<&MachineStatus>, status: &MachineStatus) -> bool {
    let is_being_removed = |status: &MachineStatus| {
        status
            .conditions
            .get(types::INSTANCE_REMOVED)
            .is_some_and(|it| it.reason == reasons::REMOVAL_UNDER_WAY)
    };
    let is_coming_up =
        matches!(status.phase, Some(Phase::Pending | Phase::Provisioning | Phase::Provisioned));
    is_coming_up && stored.is_none_or(|stored| stored.phase != status.phase)
        || is_being_removed(status) && !stored.is_some_and(is_being_removed)
}

#[cfg(test)]
mod tests {
    use machinist_api::machine::MachineSpec;

    use super::*;

    fn status(phase: Phase) -> MachineStatus {
        MachineStatus { phase: Some(phase), ..MachineStatus::default() }
    }

    fn machine(stored: Option<Phase>) -> Arc<Machine> {
        Arc::new(Machine { status: stored.map(status), ..Machine::new("m", MachineSpec::default()) })
    }

    #[test]
    fn only_a_step_on_the_way_up_is_put_off() {
        let cases = [
            (None, Phase::Pending, true),
            (Some(Phase::Pending), Phase::Provisioned, true),
            (Some(Phase::Provisioned), Phase::Provisioned, false),
            (Some(Phase::Provisioned), Phase::Running, false),
            (Some(Phase::Running), Phase::Deleting, false),
        ];
        for (stored, phase, waits) in cases {
            assert_eq!(
                Lull::put_off(&mut None, &machine(stored), &status(phase)).is_some(),
                waits,
                "{phase:?}"
            );
        }
    }

    #[test]
    fn a_lull_ends_although_the_status_keeps_changing() {
        let (mut lull, machine) = (None, machine(None));
        Lull::put_off(&mut lull, &machine, &status(Phase::Pending));
        lull.as_mut().unwrap().began -= LONGEST * 2;
        assert_eq!(Lull::put_off(&mut lull, &machine, &status(Phase::Provisioned)), None);
    }

    #[test]
    fn the_next_pass_goes_on_from_what_was_put_off_unless_another_has_written() {
        let mut lull = None;
        Lull::put_off(&mut lull, &machine(None), &status(Phase::Provisioned));
        assert_eq!(Lull::status(lull.as_deref(), &machine(None)), status(Phase::Provisioned));
        assert_eq!(Lull::status(lull.as_deref(), &machine(Some(Phase::Pending))), status(Phase::Pending));
    }
}
