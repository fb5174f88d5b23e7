//! The built-in bootstrap kind: a Machine's JoinConfig gets it bootstrap data, with a token of its own.
//!
//! The order survives a crash anywhere: the Secret, which keeps the token; the token's ID on the Machine, which
//! promises to revoke it; the token in the workload cluster; and only then the Secret's name.

mod data_secret;
mod discovery;
mod kubeadm;
mod placeholders;
mod registration;
mod token;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use kube::{Resource, ResourceExt};
use machinist_api::{
    JoinConfig, Name, ProviderRef, Time,
    condition::{reasons, types},
    join_config::{JoinConfigSpec, JoinConfigStatus},
    machine::JOIN_TOKEN_ID,
};
use placeholders::Values;
use serde::Deserialize;
use serde_json::json;
use token::Token;

use super::Pass;
use crate::{
    error::{Error, Result},
    findings::Verdict,
    meta::MetaExt,
    provider::{Kind, ProviderObject},
    step::{Step, proceed},
    workload::{self, ClusterInfo, Connection, Subscription},
};

const DEFAULT_TTL_SECONDS: u16 = 900;
const RETRY_REVOCATION: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Memory {
    renew_at: Option<Instant>,
    /// Held only while it is awaited.
    cluster_info: Option<Subscription<ClusterInfo>>,
    has_warned: bool,
}

pub(super) fn is_kind_of(reference: &ProviderRef) -> bool {
    reference.api_group == JoinConfig::group(&()) && reference.kind == JoinConfig::kind(&())
}

/// Plays the bootstrap provider's part on `config`, and keeps its token alive.
pub(super) async fn provide(
    pass: &mut Pass<'_>,
    kind: &Kind,
    config: &mut Arc<ProviderObject>,
) -> Result<()> {
    let spec = JoinConfigSpec::deserialize(&config.spec.unpack()).map_err(|error| {
        Error::Failed(format!("JoinConfig {} cannot be decoded: {error}", config.name_any()))
    })?;
    let delivered = match pass.machine.spec.bootstrap.data_secret_name.clone() {
        Some(secret) => Step::Done(secret),
        None => deliver(pass, kind, config, &spec).await?,
    };
    let (secret, ready) = match delivered {
        Step::Done(secret) => (Some(secret), Verdict::yes(reasons::READY)),
        Step::Waiting(wait) => (None, Verdict::no(wait.reason, wait.message)),
    };
    let mut status = JoinConfigStatus::deserialize(&config.status.unpack()).unwrap_or_default();
    status.initialization.data_secret_created = secret.is_some();
    status.data_secret_name.clone_from(&secret);
    status.conditions.set(ready.into_condition(types::READY, config.metadata.generation, Time::now()));
    kind.objects.update_status(config, |config| config.status = json!(status).into()).await?;
    match secret {
        Some(secret) => keep_alive(pass, &secret, &spec).await,
        None => Ok(()),
    }
}

async fn deliver(
    pass: &mut Pass<'_>,
    kind: &Kind,
    config: &ProviderObject,
    spec: &JoinConfigSpec,
) -> Result<Step<String>> {
    if pass.machine.is_control_plane() {
        return Ok(Step::wait(reasons::UNSUPPORTED, "a JoinConfig joins only workers"));
    }
    if pass.cluster.is_none() || pass.cluster_is_deleting() {
        let message =
            format!("Cluster {} does not exist, or is being deleted", pass.machine.spec.cluster_name);
        return Ok(Step::wait(reasons::WAITING_FOR_CLUSTER, message));
    }
    let connection = match pass.connection() {
        Ok(connection) => connection,
        Err(outage) => {
            return workload::unreachable(reasons::CONNECTION_DOWN, &pass.machine.cluster_name(), &outage);
        }
    };
    let name = data_secret::name(pass, config);
    let token = if let Some(token) = data_secret::token(pass, &name).await? {
        token
    } else {
        let token = Token::random()?;
        let data = proceed!(render(pass, &connection, spec, &token).await?);
        data_secret::write(pass, config.controller_owner_ref(kind.objects.dyntype()), &name, data, &token)
            .await?;
        token
    };
    pass.context
        .machines
        .update(&mut pass.machine, |it| it.set_annotation(JOIN_TOKEN_ID, token.id()))
        .await?;
    renew(pass, &connection, &token, spec).await?;
    Ok(Step::Done(name))
}

async fn render(
    pass: &mut Pass<'_>,
    connection: &Connection,
    spec: &JoinConfigSpec,
    token: &Token,
) -> Result<Step<String>> {
    let found = proceed!(discovery::find(pass, connection, spec.data_template.is_none()).await?);
    let machine = &pass.machine;
    let values = Values {
        endpoint: found.endpoint,
        ca_hashes: found.ca_hashes,
        token: token.expose().into(),
        machine_name: machine.name_any(),
    };
    let data = if let Some(template) = &spec.data_template {
        values.fill_data_template(template)
    } else {
        let builtin =
            pass.context.builtin(&machine.spec.infrastructure_ref).and_then(|it| it.provider_id_command);
        kubeadm::render(spec, &values, machine.spec.version.as_deref(), builtin)
    };
    Ok(data.map_or_else(|why| Step::wait(reasons::INVALID_SPEC, why), Step::Done))
}

/// A token that lapsed while we were away is made again, because the instance already has it.
async fn keep_alive(pass: &mut Pass<'_>, secret: &str, spec: &JoinConfigSpec) -> Result<()> {
    if !pass.machine.is_annotated(JOIN_TOKEN_ID) || pass.machine.has_joined() {
        return Ok(());
    }
    if pass.memory.join.renew_at.is_none_or(|due| due <= Instant::now()) {
        // NodeReady reports an outage, and its end wakes us.
        let Ok(connection) = pass.connection() else { return Ok(()) };
        let lost =
            || Error::Failed(format!("the join token cannot be renewed, because Secret {secret} has gone"));
        let token = data_secret::token(pass, secret).await?.ok_or_else(lost)?;
        renew(pass, &connection, &token, spec).await?;
    }
    if let Some(due) = pass.memory.join.renew_at {
        pass.findings.recheck_in(due.saturating_duration_since(Instant::now()));
    }
    Ok(())
}

async fn renew(
    pass: &mut Pass<'_>,
    connection: &Connection,
    token: &Token,
    spec: &JoinConfigSpec,
) -> Result<()> {
    let ttl = Duration::from_secs(spec.token_ttl_seconds.unwrap_or(DEFAULT_TTL_SECONDS).into());
    token.grant(connection, &Name::of(&*pass.machine), ttl).await?;
    pass.memory.join.renew_at = Some(Instant::now() + ttl / 3);
    Ok(())
}

/// Ends the Machine's token, if it has one. A failure holds nothing up, because the token expires by itself.
pub(super) async fn revoke(pass: &mut Pass<'_>) -> Result<()> {
    pass.memory.join.cluster_info = None;
    let Some(id) = pass.machine.annotations().get(JOIN_TOKEN_ID) else { return Ok(()) };
    let revoked = match pass.connection() {
        Ok(connection) => token::revoke(&connection, id, &Name::of(&*pass.machine)).await,
        Err(outage) => Err(Error::Failed(format!("the cluster cannot be reached: {}", outage.reportable()?))),
    };
    match revoked {
        Ok(()) => {
            pass.context.machines.update(&mut pass.machine, |it| it.set_annotation(JOIN_TOKEN_ID, "")).await
        }
        Err(Error::Stale) => Err(Error::Stale),
        Err(Error::Failed(why)) => {
            if !std::mem::replace(&mut pass.memory.join.has_warned, true) {
                let note = format!("the join token {id} stays valid until it is revoked or expires: {why}");
                pass.context.events.warning(pass.machine.object_ref(&()), "TokenNotRevoked", &note);
            }
            pass.findings.recheck_in(RETRY_REVOCATION);
            Ok(())
        }
    }
}
