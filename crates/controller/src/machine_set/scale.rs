//! Bringing a set to its size.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::{
    Machine, MachineDeployment, Name, Time,
    condition::{reasons, types},
    keys::group::{DISABLE_CREATE, REPLACEMENTS, SURPLUS},
};

use super::{
    Pass,
    creation::{self, Attempts, Leftover},
    in_place,
    replacement::Replacements,
    templates::{self, Template},
};
use crate::{
    batch,
    cache::Pin,
    error::Result,
    group::{Census, Group, Roster, STRAGGLERS, inherit, revision, spec},
    meta::MetaExt,
    safeguard,
    step::{Step, proceed},
    text::some_of,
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
    pass: &mut Pass<'_>,
    census: &mut Census,
    deployment: Option<&MachineDeployment>,
    attempts: &mut Attempts,
) -> Result<Step> {
    proceed!(spec::check(&*pass.group));
    proceed!(safeguard::check(pass.context, &*pass.group));
    let mut plan = Plan::of(pass, census, deployment)?;
    let would_adopt = census.members.iter().any(|machine| machine.controller().is_none());
    if plan.is_idle() && !would_adopt && pass.group.replicas().is_some() {
        *attempts = Attempts::default();
        plan.replacements.report(&mut pass.findings);
        return Ok(plan.creation.map(drop));
    }

    *census = Census::fetch(pass.context, &pass.group).await?;
    proceed!(pass.confirm().await?);
    adopt(pass, census).await?;
    fill_in_replicas(pass, census).await?;
    plan = Plan::of(pass, census, deployment)?;
    plan.replacements.report(&mut pass.findings);
    let deleted = delete(pass, &plan).await;
    let (count, templates, outcome) = match plan.creation {
        Step::Done((count, templates)) => (count, templates, Step::Done(())),
        Step::Waiting(wait) => (0, Vec::new(), Step::Waiting(wait)),
    };
    if let Err(error) = creation::create(pass, census, (count, &templates), plan.leftovers, attempts).await {
        return pass.findings.retry(reasons::CREATION_FAILED, error).map(Step::Waiting);
    }
    deleted.map(|()| outcome)
}

impl Plan {
    fn of(pass: &Pass<'_>, census: &Census, deployment: Option<&MachineDeployment>) -> Result<Self> {
        let roster = census.roster(&pass.group);
        let (mut victims, others) = census.split_off(roster.surplus());
        victims.retain(|machine| !machine.is_deleting());
        let chosen = pass.group.stored_surplus();
        let is_old = deployment.is_some_and(|it| revision::number(&*pass.group) < revision::number(it));
        Ok(Self {
            choice: (!roster.agrees_with(chosen)).then(|| roster.choice()),
            victims,
            replacements: Replacements::of(
                &pass.group,
                deployment,
                &others,
                pass.context.options.started,
                Time::now(),
            ),
            creation: openings(pass, census, &roster, is_old)?,
            leftovers: creation::leftovers(pass, census)?,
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
    pass: &Pass<'_>,
    census: &Census,
    roster: &Roster,
    is_old: bool,
) -> Result<Step<(usize, Vec<Template>)>> {
    // In a rollout, every old Machine counts towards `maxSurge` until it has gone.
    let vacancies = roster.vacancies().saturating_sub(if is_old { roster.excused() } else { 0 });
    if vacancies == 0 {
        let hung = roster.keepers().iter().filter(|member| member.is_straggler());
        return Ok(match some_of(hung.map(|member| member.name.clone()), ", ") {
            none if none.is_empty() => Step::Done((0, Vec::new())),
            names => Step::wait(
                reasons::TOO_MANY_STRAGGLERS,
                format!(
                    "more than {STRAGGLERS} Machines that never joined are still deleting, so these keep their places: {names}"
                ),
            ),
        });
    }
    if pass.group.annotations().get(DISABLE_CREATE).is_some_and(|value| value == "true") {
        return Ok(Step::wait(
            reasons::CREATION_DISABLED,
            format!("the MachineSet has the annotation {DISABLE_CREATE}"),
        ));
    }
    // Something that rewrites the labels of new Machines would otherwise have us make them without end.
    if census.strays.len() > STRAGGLERS {
        let names = some_of(census.strays.iter().map(|machine| machine.name_any()), ", ");
        let message = format!(
            "more than {STRAGGLERS} of its Machines do not match its selector; relabel or delete them: {names}"
        );
        return Ok(Step::wait(reasons::TOO_MANY_STRAGGLERS, message));
    }
    proceed!(pass.cluster_is_open());
    Ok(templates::find(pass)?.map(|templates| (vacancies, templates)))
}

async fn adopt(pass: &Pass<'_>, census: &mut Census) -> Result<()> {
    let free = census.members.iter_mut().filter(|machine| machine.controller().is_none());
    let adopt = |machine| async {
        let machine: &mut Arc<Machine> = machine;
        let edit = |machine: &mut Machine| {
            pass.group.adopt(machine);
            in_place::update(machine, &pass.group, &inherit::legacy(&*pass.group));
        };
        pass.context.machines.update(machine, edit).await?;
        pass.context.router.machine_queue.wake(Name::of(&**machine));
        pass.tell("SuccessfulAdopt", &format!("adopted Machine {}", machine.name_any()));
        Ok(())
    };
    batch::try_all(free.map(adopt).collect()).await
}

async fn fill_in_replicas(pass: &mut Pass<'_>, census: &Census) -> Result<()> {
    if pass.group.replicas().is_some() {
        return Ok(());
    }
    // Only a pass that knew the size writes this condition. It tells a set at zero from one that is new.
    let conditions = pass.group.status().map(|status| &status.conditions);
    let has_been_sized = conditions.is_some_and(|it| it.get(types::REMEDIATING).is_some());
    let present = (has_been_sized || !census.members.is_empty()).then(|| census.roster(&pass.group).replicas);
    let replicas = spec::default_replicas(&*pass.group, present);
    pass.update(|set| set.set_replicas(replicas)).await
}

/// What is decided is stored first, so that no crash or lost reply can have it decided differently.
async fn delete(pass: &mut Pass<'_>, plan: &Plan) -> Result<()> {
    pass.update(|set| {
        plan.choice.iter().for_each(|choice| set.set_annotation(SURPLUS, choice));
        plan.replacements.round.iter().for_each(|round| set.set_annotation(REPLACEMENTS, &round.to_string()));
    })
    .await?;
    let (machines, queue) = (&pass.context.machines, &pass.context.router.machine_queue);
    let mut outcomes = Vec::new();
    for (doomed, why) in [(&plan.victims, "to scale down"), (&plan.replacements.due, "to replace them")] {
        // One that has changed may have been taken out of the set.
        let outcome = batch::delete(machines, queue, doomed, Pin::Version).await;
        if !doomed.is_empty() && outcome.is_ok() {
            let names = some_of(doomed.iter().map(|machine| machine.name_any()), ", ");
            pass.tell("SuccessfulDelete", &format!("deleted these Machines {why}: {names}"));
        }
        outcomes.push(outcome);
    }
    batch::worst(outcomes)
}
