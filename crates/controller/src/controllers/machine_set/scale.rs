//! Creates and deletes Machines until a MachineSet has its desired number of replicas.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::{
    DeletionCause, Machine, MachineDeployment, MachineSet,
    condition::{Truth, reasons, types},
    keys::group::{DISABLE_CREATE, SURPLUS},
    replacement::Cause,
};
use machinist_runtime::{api::Precondition, error::Result, meta::MetaExt, text::join_first_few};

use super::{
    Scope,
    creation::{self, CreateAttempts, UnusedClone},
    in_place,
    templates::{self, CloneTemplate},
};
use crate::{
    group::{
        Group, MAX_UNCOUNTED, OwnedMachines, Replicas, deletion_causes, do_not_disrupt::DoNotDisrupt,
        preflight, propagate, revision, spec, status,
    },
    reconcile::{
        batch,
        result::ConditionValue,
        step::{Step, proceed},
    },
    safeguard,
};

/// What is remembered of a set between reconciles.
#[derive(Default)]
pub(super) struct ScaleState {
    attempts: CreateAttempts,
    do_not_disrupt: DoNotDisrupt,
}

/// What to do, based on one read of the set's Machines.
struct ScalePlan {
    /// The new value of the `surplus` annotation, if the stored value is out of date.
    surplus_annotation: Option<String>,
    /// The UID prefixes of the Machines that the stored value does not list yet.
    newly_selected: Vec<String>,
    cause: DeletionCause,
    /// The Machines to delete in order to scale down.
    scale_down: Vec<Arc<Machine>>,
    /// Those of them for which the set has a choice.
    chosen: Vec<Arc<Machine>>,
    /// How many Machines to create and from which templates, or why none can be created.
    creation: Step<(usize, Vec<CloneTemplate>)>,
    unused_clones: Vec<UnusedClone>,
}

/// If the cache shows nothing to do, no request is sent. Otherwise the Machines are listed from the API
/// server and the plan is made again.
pub(super) async fn run(
    scope: &mut Scope<'_>,
    owned: &mut OwnedMachines,
    deployment: Option<&MachineDeployment>,
    ScaleState { attempts, do_not_disrupt }: &mut ScaleState,
) -> Result<Step> {
    proceed!(spec::check(&*scope.group));
    proceed!(safeguard::check(scope.context, &*scope.group));
    let mut plan = ScalePlan::of(scope, owned, deployment, &DoNotDisrupt::default())?;
    let would_adopt = owned.members.iter().any(|machine| machine.controller().is_none());
    if plan.is_idle() && !would_adopt && scope.group.replicas().is_some() {
        (*attempts, *do_not_disrupt) = Default::default();
        report_repairs(scope, owned);
        return Ok(plan.creation.map(drop));
    }

    *owned = OwnedMachines::fetch(scope.context, &scope.group).await?;
    proceed!(scope.confirm().await?);
    adopt(scope, owned).await?;
    fill_in_replicas(scope, owned).await?;
    report_repairs(scope, owned);
    do_not_disrupt.refresh(scope.context, &scope.group.cluster_name(), &[]).await;
    plan = ScalePlan::of(scope, owned, deployment, do_not_disrupt)?;
    while do_not_disrupt.read_pods(&plan.chosen).await? {
        plan = ScalePlan::of(scope, owned, deployment, do_not_disrupt)?;
    }
    let create = if let Step::Done((count, _)) = &plan.creation { *count } else { 0 };
    tracing::debug!(create, scale_down = plan.scale_down.len(), "planned the scaling");
    let deleted = delete(scope, owned, &plan).await;
    let (count, templates, outcome) = match plan.creation {
        Step::Done((count, templates)) => (count, templates, Step::Done(())),
        Step::Waiting(wait) => (0, Vec::new(), Step::Waiting(wait)),
    };
    if let Err(error) =
        creation::create(scope, owned, (count, &templates), plan.unused_clones, attempts).await
    {
        return scope.result.wait_on_error(reasons::CREATION_FAILED, error).map(Step::Waiting);
    }
    deleted.map(|()| outcome)
}

impl ScalePlan {
    fn of(
        scope: &Scope<'_>,
        owned: &OwnedMachines,
        deployment: Option<&MachineDeployment>,
        do_not_disrupt: &DoNotDisrupt,
    ) -> Result<Self> {
        let replicas =
            owned.replicas_with_holds(&scope.group, |machine| Some(do_not_disrupt.hold(machine)?.0));
        let mut scale_down = owned.named(replicas.surplus());
        scale_down.retain(|machine| !machine.is_deleting());
        let stored_surplus = scope.group.stored_surplus();
        let is_old = deployment.is_some_and(|it| revision::number(&*scope.group) < revision::number(it));
        let newly_selected = replicas.newly_selected(stored_surplus);
        Ok(Self {
            surplus_annotation: (!replicas.matches_annotation(stored_surplus))
                .then(|| replicas.surplus_annotation()),
            scale_down,
            chosen: if replicas.desired == 0 { Vec::new() } else { owned.named(&newly_selected) },
            newly_selected: newly_selected.into_iter().map(|member| member.uid_prefix).collect(),
            cause: if is_old { DeletionCause::Replaced(Cause::Rollout) } else { DeletionCause::ScaleDown },
            creation: plan_creation(scope, owned, &replicas, is_old)?,
            unused_clones: creation::unused_clones(scope, owned)?,
        })
    }

    fn is_idle(&self) -> bool {
        self.surplus_annotation.is_none()
            && self.scale_down.is_empty()
            && self.unused_clones.is_empty()
            && !matches!(self.creation, Step::Done((1.., _)))
    }
}

/// How many Machines to create and from which templates, or why none can be created.
fn plan_creation(
    scope: &Scope<'_>,
    owned: &OwnedMachines,
    replicas: &Replicas,
    is_old: bool,
) -> Result<Step<(usize, Vec<CloneTemplate>)>> {
    // During a rollout, every old Machine counts towards `maxSurge` until it is gone.
    let missing = replicas.missing().saturating_sub(if is_old { replicas.uncounted() } else { 0 });
    if missing == 0 {
        let stuck = replicas.kept().iter().filter(|member| member.can_be_replaced_early());
        return Ok(match join_first_few(stuck.map(|member| member.name.clone()), ", ") {
            none if none.is_empty() => Step::Done((0, Vec::new())),
            names => Step::wait(
                reasons::TOO_MANY_STRAGGLERS,
                format!(
                    "more than {MAX_UNCOUNTED} Machines that never joined are still deleting, so these \
                     Machines are not replaced until they are gone: {names}"
                ),
            ),
        });
    }
    if scope.group.annotations().get(DISABLE_CREATE).is_some_and(|value| value == "true") {
        return Ok(Step::wait(
            reasons::CREATION_DISABLED,
            format!("the MachineSet has the annotation {DISABLE_CREATE}"),
        ));
    }
    // Without this limit, a webhook that changes the labels of new Machines would make the set create
    // Machines endlessly.
    if owned.non_matching.len() > MAX_UNCOUNTED {
        let names = join_first_few(owned.non_matching.iter().map(|machine| machine.name_any()), ", ");
        let message = format!(
            "more than {MAX_UNCOUNTED} of its Machines do not match its selector; relabel or delete them: \
             {names}"
        );
        return Ok(Step::wait(reasons::TOO_MANY_STRAGGLERS, message));
    }
    proceed!(scope.cluster_accepts_machines());
    let templates = proceed!(templates::find(scope)?);
    if let Some(cluster) = &scope.cluster {
        proceed!(preflight::check(scope.context, cluster, &scope.group)?);
    }
    Ok(Step::Done((missing, templates)))
}

fn report_repairs(scope: &mut Scope<'_>, owned: &OwnedMachines) {
    let condition = match status::replacements(&owned.members, Cause::is_repair) {
        none if none.is_empty() => ConditionValue::no(reasons::NOT_REMEDIATING, ""),
        lines => ConditionValue::new(Truth::True, reasons::REMEDIATING, lines),
    };
    scope.result.set_condition(types::REMEDIATING, condition);
}

async fn adopt(scope: &Scope<'_>, owned: &mut OwnedMachines) -> Result<()> {
    let unowned = owned.members.iter_mut().filter(|machine| machine.controller().is_none());
    let adopt = |machine| async {
        let machine: &mut Arc<Machine> = machine;
        let edit = |machine: &mut Machine| {
            scope.group.adopt(machine);
            in_place::update(machine, &scope.group, &propagate::template_metadata(&*scope.group));
        };
        scope.context.machines.update(machine, edit).await?;

        scope.record_event("SuccessfulAdopt", &format!("adopted Machine {}", machine.name_any()));
        Ok(())
    };
    batch::try_each(unowned.collect(), adopt).await
}

async fn fill_in_replicas(scope: &mut Scope<'_>, owned: &OwnedMachines) -> Result<()> {
    if scope.group.replicas().is_some() {
        return Ok(());
    }
    // The `Remediating` condition is written only by a reconcile that knew the set's size. It therefore
    // distinguishes a set that was scaled to zero from a new set.
    let conditions = scope.group.status().map(|status| &status.conditions);
    let has_been_sized = conditions.is_some_and(|it| it.get(types::REMEDIATING).is_some());
    let present = (has_been_sized || !owned.members.is_empty()).then(|| owned.replicas(&scope.group).desired);
    let replicas = spec::default_replicas(&*scope.group, present);
    scope.update(|set| set.set_replicas(replicas)).await
}

/// Stores the decision before it deletes anything, so that a crash or a lost response cannot lead to a
/// different decision.
async fn delete(scope: &mut Scope<'_>, owned: &OwnedMachines, plan: &ScalePlan) -> Result<()> {
    if let Some(surplus) = &plan.surplus_annotation {
        let edit = |set: &mut MachineSet| {
            set.set_annotation(SURPLUS, surplus);
            deletion_causes::record(set, &owned.members, plan.cause, plan.newly_selected.clone());
        };
        scope.update(edit).await?;
    }
    // The resourceVersion is a precondition because a changed Machine may no longer belong to the set.
    batch::delete(&scope.context.machines, &plan.scale_down, Precondition::ResourceVersion).await?;
    if !plan.scale_down.is_empty() {
        let names = join_first_few(plan.scale_down.iter().map(|machine| machine.name_any()), ", ");
        scope.record_event("SuccessfulDelete", &format!("deleted these Machines to scale down: {names}"));
    }
    Ok(())
}
