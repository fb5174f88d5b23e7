//! Decides which EC2 instances belong to an object. Tags are not enough: the AWS console copies the tags to a
//! copy of an instance, but gives the copy another client token.

use machinist_actuator::{Instance, Report, State};
use machinist_actuator_cloud::{Failure, FailureKind};

use crate::{
    TAGS, client_token,
    models::{Ec2Instance, InstanceRef},
};

/// The EC2 instances that were launched for one object.
pub(crate) struct Owned<'a> {
    /// The instance whose ID the Machine has.
    pub main: &'a Ec2Instance,
    /// Instances from other attempts that are not gone. They can exist after a restore from a backup, or if
    /// EC2 lagged for longer than the settle window.
    pub duplicates: Vec<&'a Ec2Instance>,
}

impl<'a> Owned<'a> {
    /// `tagged` are those of `all` that have the object's tags.
    pub(crate) fn select(
        instance: &Instance,
        known: Option<&InstanceRef>,
        tagged: &[&'a Ec2Instance],
        all: &'a [Ec2Instance],
    ) -> Result<Option<Self>, Failure> {
        let is_known = |it: &Ec2Instance| known.is_some_and(|known| known.id == it.instance_id);
        let has_token = |it: &Ec2Instance| client_token::is_for(instance, &it.client_token);
        let mut owned: Vec<_> = tagged.iter().copied().filter(|it| has_token(it) || is_known(it)).collect();
        if owned.is_empty() && known.is_none() {
            owned.extend(tagged.iter().find(|it| is_spot_without_token(it)));
        }
        if let Some(untagged) = all.iter().find(|it| is_known(it) && !owned.iter().any(|it| is_known(it))) {
            let id = &untagged.instance_id;
            if has_token(untagged) {
                if instance.has_run && untagged.state() != State::Gone {
                    return Err(TAGS.missing_tags_failure(id, instance));
                }
                owned.push(untagged);
            } else if owned.is_empty() {
                let message = format!("{id} was not launched for {}", instance.name);
                return Err(Failure::new(FailureKind::Foreign, message));
            }
        }
        owned.sort_by_key(|it| (!is_known(it), it.state() == State::Gone, &it.instance_id));
        if let Some((main, others)) = owned.split_first() {
            let duplicates = others.iter().copied().filter(|it| it.state() != State::Gone).collect();
            return Ok(Some(Self { main, duplicates }));
        }
        match tagged.iter().find(|it| known.is_none() && it.state() != State::Gone) {
            Some(Ec2Instance { instance_id: id, .. }) => {
                let message =
                    format!("{id} has this object's tags, but was not launched for it; remove the tags");
                Err(Failure::new(FailureKind::Denied, message))
            }
            None => Ok(None),
        }
    }

    /// Reports the main instance, but not as gone while a duplicate remains.
    pub(crate) fn report(&self) -> Report {
        let report = self.main.report();
        let Some(duplicate) = self.duplicates.iter().min_by_key(|it| it.state() == State::Stopping) else {
            return report;
        };
        let state = match (report.state, duplicate.state()) {
            (State::Stopping | State::Gone, State::Stopping) => State::Stopping,
            // In this state, a deletion asks for a termination again.
            (State::Stopping | State::Gone, _) => State::Stopped,
            (state, _) => state,
        };
        let separator = if report.detail.is_empty() { "" } else { "; " };
        let detail = format!(
            "{}{separator}{} was also launched for this object, and is deleted with it",
            report.detail, duplicate.instance_id
        );
        Report { state, detail, ..report }
    }
}

/// Whether the sweep sees an EC2 instance that has the tags of `instance`.
pub(crate) fn is_listed(ec2_instance: &Ec2Instance, instance: &Instance) -> bool {
    client_token::is_for(instance, &ec2_instance.client_token) || is_spot_without_token(ec2_instance)
}

/// It is not certain that EC2 shows the client token of a spot instance. If it shows none, the tags decide. The
/// console and the SDKs send a token of their own, so a copy has no empty token where tokens are shown.
fn is_spot_without_token(ec2_instance: &Ec2Instance) -> bool {
    ec2_instance.is_spot() && ec2_instance.client_token.is_empty()
}
