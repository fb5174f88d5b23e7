//! Carries out a plan's actions. It is safe to stop after any write.

use std::collections::HashMap;

use futures::future::join_all;
use kube::{Resource, ResourceExt};
use machinist_api::{
    Machine, MachineSet,
    notice::Source,
    replacement::{Cause, STARTED},
};
use machinist_runtime::{
    api::Precondition,
    error::{Error, Result},
    meta::MetaExt,
};

use super::{
    decide::{Action, Plan},
    observe::{self, Observer},
    report,
    snapshot::{ObservedMachine, Snapshot},
};
use crate::{context::Context, group::revision, reconcile::batch};

/// The policies' statuses are stored first. They list the replacements that start, so that none can end unseen.
pub(super) async fn run(
    context: &Context,
    observer: &Observer<'_>,
    snapshot: &Snapshot,
    plan: &Plan,
) -> Result<()> {
    let reserved = report::policies(context, plan).await;
    let by_name: HashMap<_, _> =
        snapshot.machines().filter(|_| !plan.actions.is_empty()).map(|(it, _)| (it.name(), it)).collect();
    let may_start = reserved.is_ok();
    let by_name = &by_name;
    let perform_and_report = |action| async move {
        let outcome = perform(context, by_name, plan, action).await;
        if let Err(Error::Failed(why)) = &outcome {
            report::failure(context, plan, action, why).await?;
        }
        outcome
    };
    let in_group = async |group: String| {
        // The second plan can involve another group than the first.
        if !observer.has_fetched(&group) {
            return Err(Error::Stale);
        }
        let actions = plan.actions.iter().filter(|(name, _)| *name == group).map(|(_, action)| action);
        let actions = actions.filter(|action| may_start || !matches!(action, Action::Start(..)));
        // A record is stored before the deletion that it explains, and the other actions depend on both.
        let round_of = |action: &Action| match action {
            Action::Record(..) => 0,
            Action::Discard(_) => 1,
            _ => 2,
        };
        for round in 0..=2 {
            let actions = actions.clone().filter(|action| round_of(action) == round);
            batch::try_each(actions.collect(), perform_and_report).await?;
        }
        Ok(())
    };
    let outcomes = join_all(plan.groups().into_iter().map(in_group).collect::<Vec<_>>()).await;
    batch::first_error(outcomes.into_iter().chain([reserved]))
}

/// Every write has the resourceVersion as a precondition.
async fn perform(
    context: &Context,
    observed: &HashMap<&str, &ObservedMachine>,
    plan: &Plan,
    action: &Action,
) -> Result<()> {
    let (machines, events) = (&context.machines, &context.events);
    match action {
        Action::Record(set, annotations) => {
            let edit = |set: &mut MachineSet| {
                for (key, value) in annotations {
                    set.set_annotation(key, value);
                }
            };
            context.sets.update(&mut set.clone(), edit).await
        }
        Action::Start(machine, started) => {
            let mut machine = machine.clone();
            machines.update(&mut machine, |it| it.set_annotation(STARTED, &started.to_string())).await?;
            report::conditions(context, plan, &mut machine, None).await
        }
        Action::CallOff(machine) => {
            let mut machine = machine.clone();
            machines.update(&mut machine, |it| it.set_annotation(STARTED, "")).await?;
            events.normal(
                machine.object_ref(&()),
                "ReplacementCalledOff",
                "the Machine is no longer being replaced",
            );
            report::conditions(context, plan, &mut machine, None).await
        }
        Action::Discard(machine) => {
            machines.delete(machine, Precondition::ResourceVersion).await?;
            record_deletion(
                context,
                machine,
                "because the replacement that it was created for is called off",
            );
            Ok(())
        }
        Action::Delete(machine, cause) => {
            delete(context, plan, observed.get(&*machine.name_any()).ok_or(Error::Stale)?, *cause).await
        }
    }
}

/// The conditions are stored first, so that the Machine says why it is being deleted.
async fn delete(context: &Context, plan: &Plan, observed: &ObservedMachine, cause: Cause) -> Result<()> {
    let is_from_node = observed.machine.interruption().is_some_and(|it| it.source == Source::Node);
    if cause.is_repair() && cause != Cause::InstanceGone || cause == Cause::Interruption && is_from_node {
        observe::confirm_node(context, observed).await?;
    }
    let mut machine = observed.machine.clone();
    // Otherwise each attempt would change the status twice, and each change would cause the next attempt.
    let has_failed_before = report::shows_failure(&machine);
    if !has_failed_before {
        report::conditions(context, plan, &mut machine, None).await?;
    }
    let deleting = context.machines.delete(&machine, Precondition::ResourceVersion).await?;
    context.metrics.replacements.get_or_create(&[("cause", cause.name())]).inc();
    record_deletion(context, &machine, &format!("to replace it ({cause})"));
    match deleting.filter(|_| has_failed_before) {
        Some(mut machine) => report::conditions(context, plan, &mut machine, None).await,
        None => Ok(()),
    }
}

fn record_deletion(context: &Context, machine: &Machine, why: &str) {
    if let Some(set) = revision::controller::<MachineSet>(context, machine) {
        let note = format!("deleted Machine {} {why}", machine.name_any());
        context.events.normal(set.object_ref(&()), "SuccessfulDelete", &note);
    }
}
