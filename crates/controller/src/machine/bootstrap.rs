//! Bootstrap data: from a bootstrap provider or a JoinConfig, or named outright.

use machinist_api::{
    Name,
    condition::{reasons, types},
};

use super::{Pass, deletion, join};
use crate::{
    error::Result,
    findings::Verdict,
    meta::is_valid_name,
    provider::{Milestone, Owner},
    secret,
    step::Step,
};

/// Adopts the bootstrap provider's object, and takes from it the name of the Secret.
pub(super) async fn sync(pass: &mut Pass<'_>) -> Result<()> {
    let Some(reference) = pass.machine.spec.bootstrap.config_ref.clone() else {
        let verdict = match pass.machine.spec.bootstrap.data_secret_name {
            Some(_) => Verdict::yes(reasons::DATA_SECRET_PROVIDED),
            None => {
                Verdict::no(reasons::NOT_READY, "spec.bootstrap has neither configRef nor dataSecretName")
            }
        };
        pass.findings.set(types::BOOTSTRAP_CONFIG_READY, verdict);
        return Ok(());
    };
    let (namespace, owner) = (pass.namespace(), Owner::from(&*pass.machine));
    let condition = (&mut pass.findings, types::BOOTSTRAP_CONFIG_READY);
    let Some((kind, mut config)) = pass.context.providers.find(&namespace, &reference, &owner, condition)?
    else {
        return Ok(());
    };
    deletion::orphan::require_standing_machine(pass, &config).await?;
    kind.adopt(&mut config, &owner).await?;
    if join::is_kind_of(&reference) {
        join::provide(pass, &kind, &mut config).await?;
    }

    let is_created = config.has_reached(Milestone::DataSecretCreated, kind.contract);
    let named = pass.machine.spec.bootstrap.data_secret_name.clone();
    let Some(secret) = named.or_else(|| config.data_secret_name().filter(|_| is_created)) else {
        let verdict = if is_created {
            Verdict::no(
                reasons::NOT_READY,
                format!("{reference} is ready but has no valid status.dataSecretName"),
            )
        } else {
            config.readiness(false, format!("waiting for {reference} to create its Secret"))
        };
        pass.findings.set(types::BOOTSTRAP_CONFIG_READY, verdict);
        return Ok(());
    };
    let machines = &pass.context.machines;
    machines
        .update(&mut pass.machine, |machine| machine.spec.bootstrap.data_secret_name = Some(secret))
        .await?;
    pass.status.initialization.bootstrap_data_secret_created = Some(true);
    pass.findings.set(types::BOOTSTRAP_CONFIG_READY, config.readiness(true, ""));
    Ok(())
}

/// The data itself, for a built-in actuator. Outside providers read the Secret on their own.
pub(super) async fn read(pass: &mut Pass<'_>) -> Result<Step<Vec<u8>>> {
    let name = match pass.machine.spec.bootstrap.data_secret_name.as_deref() {
        None => {
            return Ok(Step::wait(
                reasons::WAITING_FOR_BOOTSTRAP_DATA,
                "the bootstrap provider has not named a Secret yet",
            ));
        }
        Some("") => return Ok(Step::Done(Vec::new())),
        Some(name) => Name::new(pass.namespace(), name),
    };
    if !is_valid_name(&name) {
        return Ok(Step::wait(
            reasons::SECRET_REFUSED,
            format!("{:?} cannot be the name of a Secret", name.name),
        ));
    }
    let context = pass.context;
    let secret = context.secrets.fetch(&name).await?;
    match secret::content(&name, secret.as_deref(), &pass.machine.spec.cluster_name) {
        Ok(data) => {
            pass.memory.secret_watch = None;
            Ok(Step::Done(data.to_vec()))
        }
        Err(refusal) => {
            let (router, watched) = (context.router.clone(), name.clone());
            let start =
                || secret::watch(context.client.clone(), &name, move |_| router.secret_changed(&watched));
            pass.memory.secret_watch = Some(context.secret_watches.get_or_start(&name, start));
            let reason =
                if secret.is_some() { reasons::SECRET_REFUSED } else { reasons::WAITING_FOR_BOOTSTRAP_DATA };
            Ok(Step::wait(reason, refusal.message))
        }
    }
}
