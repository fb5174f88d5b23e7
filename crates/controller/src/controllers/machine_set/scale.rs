//! Bringing a set to its size.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::{
    Machine, MachineDeployment, Time,
    condition::{reasons, types},
    keys::group::{DISABLE_CREATE, REPLACEMENTS, SURPLUS},
};
use machinist_runtime::{api::Precondition, error::Result, meta::MetaExt, text::join_first_few};

use super::{
    Scope,
    creation::{self, Attempts, Leftover},
    in_place,
    replacement::Replacements,
    templates::{self, Template},
};
use crate::{
    group::{Census, Group, Roster, STRAGGLERS, inherit, revision, spec},
    reconcile::{
        batch,
        step::{Step, proceed},
    },
    safeguard,
};

/// What is to be done, by one count of the Machines.
struct Plan {
    /// The surplus to store, if the stored one will not do.
    choice: Option<String>,
    victims: Vec<Arc<Machine>>,
    replacements: Replacements,
    /// How many Machines to make and from what, or why none can be made.
    creation: Step<(usize, Vec<Template>)>,
    leftovers: Vec<Leftover>,
}

/// The cache is believed when it shows nothing to do. Otherwise the Machines are counted afresh.
pub(super) async fn run(
    scope: &mut Scope<'_>,
    census: &mut Census,
    deployment: Option<&MachineDeployment>,
    attempts: &mut Attempts,
) -> Result<Step> {
    proceed!(spec::check(&*scope.group));
    proceed!(safeguard::check(scope.context, &*scope.group));
    let mut plan = Plan::of(scope, census, deployment)?;
    let would_adopt = census.members.iter().any(|machine| machine.controller().is_none());
    if plan.is_idle() && !would_adopt && scope.group.replicas().is_some() {
        *attempts = Attempts::default();
        plan.replacements.report(&mut scope.result);
        return Ok(plan.creation.map(drop));
    }

    *census = Census::fetch(scope.context, &scope.group).await?;
    proceed!(scope.confirm().await?);
    adopt(scope, census).await?;
    fill_in_replicas(scope, census).await?;
    plan = Plan::of(scope, census, deployment)?;
    plan.replacements.report(&mut scope.result);
    let create = if let Step::Done((count, _)) = &plan.creation { *count } else { 0 };
    tracing::debug!(
        create,
        scale_down = plan.victims.len(),
        replace = plan.replacements.due.len(),
        "planned the scaling"
    );
    let deleted = delete(scope, &plan).await;
    let (count, templates, outcome) = match plan.creation {
        Step::Done((count, templates)) => (count, templates, Step::Done(())),
        Step::Waiting(wait) => (0, Vec::new(), Step::Waiting(wait)),
    };
    if let Err(error) = creation::create(scope, census, (count, &templates), plan.leftovers, attempts).await {
        return scope.result.wait_on_error(reasons::CREATION_FAILED, error).map(Step::Waiting);
    }
    deleted.map(|()| outcome)
}

impl Plan {
    fn of(scope: &Scope<'_>, census: &Census, deployment: Option<&MachineDeployment>) -> Result<Self> {
        let roster = census.roster(&scope.group);
        let (mut victims, others) = census.split_off(roster.surplus());
        victims.retain(|machine| !machine.is_deleting());
        let chosen = scope.group.stored_surplus();
        let is_old = deployment.is_some_and(|it| revision::number(&*scope.group) < revision::number(it));
        Ok(Self {
            choice: (!roster.agrees_with(chosen)).then(|| roster.choice()),
            victims,
            replacements: Replacements::of(
                &scope.group,
                deployment,
                &others,
                scope.context.started,
                Time::now(),
            ),
            creation: openings(scope, census, &roster, is_old)?,
            leftovers: creation::leftovers(scope, census)?,
        })
    }

    fn is_idle(&self) -> bool {
        self.choice.is_none()
            && self.victims.is_empty()
            && self.replacements.due.is_empty()
            && self.leftovers.is_empty()
            && !matches!(self.creation, Step::Done((1.., _)))
    }
}

fn openings(
    scope: &Scope<'_>,
    census: &Census,
    roster: &Roster,
    is_old: bool,
) -> Result<Step<(usize, Vec<Template>)>> {
    // In a rollout, every old Machine counts towards `maxSurge` until it has gone.
    let vacancies = roster.vacancies().saturating_sub(if is_old { roster.excused() } else { 0 });
    if vacancies == 0 {
        let hung = roster.keepers().iter().filter(|member| member.is_straggler());
        return Ok(match join_first_few(hung.map(|member| member.name.clone()), ", ") {
            none if none.is_empty() => Step::Done((0, Vec::new())),
            names => Step::wait(
                reasons::TOO_MANY_STRAGGLERS,
                format!(
                    "more than {STRAGGLERS} Machines that never joined are still deleting, so these keep their places: {names}"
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
    // Something that rewrites the labels of new Machines would otherwise have us make them without end.
    if census.strays.len() > STRAGGLERS {
        let names = join_first_few(census.strays.iter().map(|machine| machine.name_any()), ", ");
        let message = format!(
            "more than {STRAGGLERS} of its Machines do not match its selector; relabel or delete them: {names}"
        );
        return Ok(Step::wait(reasons::TOO_MANY_STRAGGLERS, message));
    }
    proceed!(scope.cluster_is_open());
    Ok(templates::find(scope)?.map(|templates| (vacancies, templates)))
}

async fn adopt(scope: &Scope<'_>, census: &mut Census) -> Result<()> {
    let free = census.members.iter_mut().filter(|machine| machine.controller().is_none());
    let adopt = |machine| async {
        let machine: &mut Arc<Machine> = machine;
        let edit = |machine: &mut Machine| {
            scope.group.adopt(machine);
            in_place::update(machine, &scope.group, &inherit::legacy(&*scope.group));
        };
        scope.context.machines.update(machine, edit).await?;

        scope.tell("SuccessfulAdopt", &format!("adopted Machine {}", machine.name_any()));
        Ok(())
    };
    batch::try_all(free.map(adopt).collect()).await
}

async fn fill_in_replicas(scope: &mut Scope<'_>, census: &Census) -> Result<()> {
    if scope.group.replicas().is_some() {
        return Ok(());
    }
    // Only a pass that knew the size writes this condition. It tells a set at zero from one that is new.
    let conditions = scope.group.status().map(|status| &status.conditions);
    let has_been_sized = conditions.is_some_and(|it| it.get(types::REMEDIATING).is_some());
    let present =
        (has_been_sized || !census.members.is_empty()).then(|| census.roster(&scope.group).replicas);
    let replicas = spec::default_replicas(&*scope.group, present);
    scope.update(|set| set.set_replicas(replicas)).await
}

/// What is decided is stored first, so that no crash or lost reply can have it decided differently.
async fn delete(scope: &mut Scope<'_>, plan: &Plan) -> Result<()> {
    scope
        .update(|set| {
            plan.choice.iter().for_each(|choice| set.set_annotation(SURPLUS, choice));
            plan.replacements
                .round
                .iter()
                .for_each(|round| set.set_annotation(REPLACEMENTS, &round.to_string()));
        })
        .await?;

    let mut outcomes = Vec::new();
    for (doomed, why) in [(&plan.victims, "to scale down"), (&plan.replacements.due, "to replace them")] {
        // One that has changed may have been taken out of the set.
        let outcome = batch::delete(&scope.context.machines, doomed, Precondition::ResourceVersion).await;
        if !doomed.is_empty() && outcome.is_ok() {
            let names = join_first_few(doomed.iter().map(|machine| machine.name_any()), ", ");
            scope.tell("SuccessfulDelete", &format!("deleted these Machines {why}: {names}"));
        }
        outcomes.push(outcome);
    }
    batch::first_error(outcomes)
}
