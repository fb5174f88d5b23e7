//! A Machine's bootstrap data. It comes from a bootstrap provider, from a JoinConfig, or from a Secret that
//! the Machine names directly.

use std::sync::Arc;

use machinist_api::{
    Machine, Name,
    condition::{reasons, types},
};
use machinist_runtime::{error::Result, meta::is_valid_name};
use tokio_util::task::AbortOnDropHandle;

use super::{Reconciler, Scope, deletion, join};
use crate::{
    infrastructure::provider::{ContractFlag, Owner},
    reconcile::{result::ConditionValue, step::Step},
    secret,
};

/// Adopts the bootstrap object, and copies the name of its Secret into the Machine.
pub(super) async fn sync(scope: &mut Scope<'_>) -> Result<()> {
    let Some(reference) = scope.machine.spec.bootstrap.config_ref.clone() else {
        let condition = match scope.machine.spec.bootstrap.data_secret_name {
            Some(_) => ConditionValue::yes(reasons::DATA_SECRET_PROVIDED),
            None => ConditionValue::no(
                reasons::NOT_READY,
                "spec.bootstrap has neither configRef nor dataSecretName",
            ),
        };
        scope.result.set_condition(types::BOOTSTRAP_CONFIG_READY, condition);
        return Ok(());
    };
    let (namespace, owner) = (scope.namespace(), Owner::from(&*scope.machine));
    let on_failure = (&mut scope.result, types::BOOTSTRAP_CONFIG_READY);
    let Some((kind, mut config)) =
        scope.context.providers.find(&namespace, &reference, &owner, on_failure)?
    else {
        return Ok(());
    };
    deletion::orphan::require_machine_not_deleting(scope, &config).await?;
    kind.objects.update(&mut config, |config| scope.adopt(config)).await?;
    if join::is_kind_of(&reference) {
        join::provide(scope, &kind, &mut config).await?;
    }

    let is_created = config.has_flag(ContractFlag::DataSecretCreated, kind.contract);
    let named = scope.machine.spec.bootstrap.data_secret_name.clone();
    let Some(secret) = named.or_else(|| config.data_secret_name().filter(|_| is_created)) else {
        let condition = if is_created {
            ConditionValue::no(
                reasons::NOT_READY,
                format!("{reference} is ready but has no valid status.dataSecretName"),
            )
        } else {
            config.readiness(false, format!("waiting for {reference} to create its Secret"))
        };
        scope.result.set_condition(types::BOOTSTRAP_CONFIG_READY, condition);
        return Ok(());
    };
    let machines = &scope.context.machines;
    machines
        .update(&mut scope.machine, |machine| machine.spec.bootstrap.data_secret_name = Some(secret))
        .await?;
    scope.status.initialization.bootstrap_data_secret_created = Some(true);
    scope.result.set_condition(types::BOOTSTRAP_CONFIG_READY, config.readiness(true, ""));
    Ok(())
}

/// Reads the bootstrap data for a built-in actuator. Outside providers read the Secret themselves.
pub(super) async fn read(scope: &mut Scope<'_>) -> Result<Step<Vec<u8>>> {
    let name = match scope.machine.spec.bootstrap.data_secret_name.as_deref() {
        None => {
            return Ok(Step::wait(
                reasons::WAITING_FOR_BOOTSTRAP_DATA,
                "the bootstrap provider has not named a Secret yet",
            ));
        }
        Some("") => return Ok(Step::Done(Vec::new())),
        Some(name) => Name::new(scope.namespace(), name),
    };
    if !is_valid_name(&name) {
        return Ok(Step::wait(
            reasons::SECRET_REFUSED,
            format!("{:?} is not a valid name for a Secret", name.name),
        ));
    }
    let context = scope.context;
    let secret = context.secrets.get(&name).await?;
    match secret::content(&name, secret.as_deref(), &scope.machine.spec.cluster_name) {
        Ok(data) => {
            scope.state.secret_watch = None;
            Ok(Step::Done(data.to_vec()))
        }
        Err(refusal) => {
            let start = || watch_secret(scope.reconciler, &name);
            scope.state.secret_watch = Some(scope.reconciler.secret_watches.get_or_insert_with(&name, start));
            let reason =
                if secret.is_some() { reasons::SECRET_REFUSED } else { reasons::WAITING_FOR_BOOTSTRAP_DATA };
            Ok(Step::wait(reason, refusal.message))
        }
    }
}

/// Enqueues the Machines that name the Secret whenever it changes.
fn watch_secret(reconciler: &Reconciler, name: &Name) -> AbortOnDropHandle<()> {
    let (machines, queue, secret) =
        (reconciler.context.machines.clone(), reconciler.queue.clone(), name.name.clone());
    secret::watch(&reconciler.context.client, name, move |_| {
        let uses_secret =
            |machine: &Arc<Machine>| machine.spec.bootstrap.data_secret_name.as_ref() == Some(&secret);
        queue.enqueue_all(
            machines.all().filter(|it| it.valid().is_some_and(uses_secret)).map(|it| Name::of(&it)),
        );
    })
}
