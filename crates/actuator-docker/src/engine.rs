//! A client for the Docker Engine API.

use std::{fmt, str::FromStr, time::Duration};

use bollard::{
    API_DEFAULT_VERSION, Docker, body_full,
    errors::Error as DockerError,
    models::{ContainerCreateBody, ContainerInspectResponse, ContainerStateStatusEnum as Status, SystemInfo},
    query_parameters::{
        CreateContainerOptions, CreateImageOptions, ListContainersOptions, ListVolumesOptions,
        RemoveContainerOptions, RemoveVolumeOptions, StopContainerOptions, UploadToContainerOptions,
    },
};
use futures::TryStreamExt;
use machinist_actuator::{Error, Instance, Removal};
use tokio::{sync::OnceCell, time::timeout};

use crate::labels;

/// The timeout for a read-only call.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// The timeout for a call that copies a volume or waits for a shutdown.
const WRITE_TIMEOUT_SECONDS: u64 = 300;
const PULL_TIMEOUT: Duration = Duration::from_mins(30);
const SHUTDOWN_SECONDS: i32 = 30;

/// Where a Docker Engine listens: `unix:///PATH`, or `tcp://HOST:PORT` without TLS.
#[derive(Clone, Debug)]
pub struct EngineAddress(String);

/// Text that is not an [`EngineAddress`].
#[derive(Debug, thiserror::Error)]
#[error("expected unix:///PATH or tcp://HOST:PORT")]
pub struct InvalidAddress(());

impl FromStr for EngineAddress {
    type Err = InvalidAddress;

    fn from_str(text: &str) -> Result<Self, InvalidAddress> {
        let has_port =
            |rest: &str| rest.parse::<http::uri::Authority>().is_ok_and(|it| it.port_u16().is_some());
        let is_valid = text.starts_with("unix:///") || text.strip_prefix("tcp://").is_some_and(has_port);
        is_valid.then(|| Self(text.into())).ok_or(InvalidAddress(()))
    }
}

impl fmt::Display for EngineAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The client connects on first use, so that an unavailable engine blocks only the Machines that use it.
pub(crate) struct Engine {
    address: EngineAddress,
    client: OnceCell<Docker>,
}

/// A container that has been verified to belong to the instance.
pub(crate) struct Container {
    id: String,
    pub status: Status,
    pub exit_code: i64,
    pub addresses: Vec<String>,
}

impl Engine {
    pub(crate) fn new(address: EngineAddress) -> Self {
        Self { address, client: OnceCell::new() }
    }

    pub(crate) async fn client(&self) -> Result<&Docker, Error> {
        let address = &self.address.0;
        let connect =
            if address.starts_with("unix:") { Docker::connect_with_unix } else { Docker::connect_with_http };
        let negotiate =
            async || connect(address, WRITE_TIMEOUT_SECONDS, API_DEFAULT_VERSION)?.negotiate_version().await;
        with_read_timeout(
            &format!("reach the Docker Engine at {address}"),
            self.client.get_or_try_init(negotiate),
        )
        .await
    }

    pub(crate) async fn info(&self) -> Result<SystemInfo, Error> {
        with_read_timeout("get information about the Docker Engine", self.client().await?.info()).await
    }

    /// Finds the container by name, or by its labels if it has been renamed.
    pub(crate) async fn find(&self, instance: &Instance) -> Result<Option<Container>, Error> {
        if let Some(container) = self.inspect(&instance.host_name(), instance).await? {
            return Ok(Some(container));
        }
        let filters = Some(labels::filter(instance));
        let options = ListContainersOptions { all: true, filters, ..Default::default() };
        let listed =
            with_read_timeout("list containers", self.client().await?.list_containers(Some(options))).await?;
        for id in listed.into_iter().filter_map(|container| container.id) {
            if let Some(container) = self.inspect(&id, instance).await? {
                return Ok(Some(container));
            }
        }
        Ok(None)
    }

    async fn inspect(&self, reference: &str, instance: &Instance) -> Result<Option<Container>, Error> {
        let client = self.client().await?;
        let call = async { ignore_status(404, client.inspect_container(reference, None).await) };
        let found = with_read_timeout("inspect the container", call).await?;
        let is_owned = |it: &ContainerInspectResponse| {
            it.config.as_ref().is_some_and(|it| labels::matches(it, instance))
        };
        Ok(found.filter(is_owned).map(Container::from))
    }

    pub(crate) async fn has_image(&self, image: &str) -> Result<bool, Error> {
        let client = self.client().await?;
        let call = async { ignore_status(404, client.inspect_image(image).await) };
        Ok(with_read_timeout(&format!("inspect the image {image}"), call).await?.is_some())
    }

    pub(crate) async fn pull(&self, image: &str) -> Result<(), Error> {
        let options = CreateImageOptions { from_image: Some(image.into()), ..Default::default() };
        let progress = self.client().await?.create_image(Some(options), None, None);
        with_timeout(PULL_TIMEOUT, &format!("pull {image}"), progress.try_for_each(async |_| Ok(()))).await
    }

    /// The engine reserves the name at the start of the call, so a second call cannot create a second
    /// container.
    pub(crate) async fn create(&self, container: ContainerCreateBody) -> Result<(), Error> {
        let options = CreateContainerOptions { name: container.hostname.clone(), ..Default::default() };
        let created = self.client().await?.create_container(Some(options), container).await;
        created.map(drop).map_err(transient_error("create the container"))
    }

    pub(crate) async fn start(&self, container: &Container, files: Vec<u8>) -> Result<(), Error> {
        let (client, files) = (self.client().await?, body_full(files.into()));
        let options = UploadToContainerOptions { path: "/".into(), ..Default::default() };
        let uploaded = client.upload_to_container(&container.id, Some(options), files).await;
        uploaded.map_err(transient_error("copy the bootstrap data into the container"))?;
        client
            .start_container(&container.id, None)
            .await
            .map(drop)
            .map_err(transient_error("start the container"))
    }

    /// Removes the container and its volume. Returns false if another removal is already in progress.
    pub(crate) async fn remove(&self, container: &Container, removal: Removal) -> Result<bool, Error> {
        let client = self.client().await?;
        if removal == Removal::Graceful && container.status == Status::RUNNING {
            let options = StopContainerOptions { t: Some(SHUTDOWN_SECONDS), ..Default::default() };
            ignore_status(404, client.stop_container(&container.id, Some(options)).await)
                .map_err(transient_error("stop the container"))?;
        }
        let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
        let removed = ignore_status(
            409,
            ignore_status(404, client.remove_container(&container.id, Some(options)).await),
        );
        Ok(removed.map_err(transient_error("remove the container"))?.is_some())
    }

    pub(crate) async fn find_volume(&self, instance: &Instance) -> Result<Option<String>, Error> {
        let options = ListVolumesOptions { filters: Some(labels::filter(instance)) };
        let listed =
            with_read_timeout("list volumes", self.client().await?.list_volumes(Some(options))).await?;
        Ok(listed.volumes.into_iter().flatten().map(|volume| volume.name).min())
    }

    pub(crate) async fn remove_volume(&self, name: &str) -> Result<(), Error> {
        let removed = self.client().await?.remove_volume(name, None::<RemoveVolumeOptions>).await;
        ignore_status(404, removed).map(drop).map_err(transient_error("remove the container's volume"))
    }
}

impl From<ContainerInspectResponse> for Container {
    fn from(found: ContainerInspectResponse) -> Self {
        let state = found.state.unwrap_or_default();
        let networks = found.network_settings.and_then(|settings| settings.networks).into_iter().flatten();
        let mut addresses: Vec<_> = networks
            .flat_map(|(_, network)| [network.ip_address, network.global_ipv6_address])
            .flatten()
            .filter(|address| !address.is_empty())
            .collect();
        addresses.sort();
        Self {
            id: found.id.unwrap_or_default(),
            status: state.status.unwrap_or(Status::EMPTY),
            exit_code: state.exit_code.unwrap_or_default(),
            addresses,
        }
    }
}

fn ignore_status<T>(status: u16, result: Result<T, DockerError>) -> Result<Option<T>, DockerError> {
    match result {
        Err(DockerError::DockerResponseServerError { status_code, .. }) if status_code == status => Ok(None),
        result => result.map(Some),
    }
}

async fn with_read_timeout<T>(
    action: &str,
    call: impl Future<Output = Result<T, DockerError>>,
) -> Result<T, Error> {
    with_timeout(READ_TIMEOUT, action, call).await
}

async fn with_timeout<T>(
    duration: Duration,
    action: &str,
    call: impl Future<Output = Result<T, DockerError>>,
) -> Result<T, Error> {
    timeout(duration, call)
        .await
        .unwrap_or(Err(DockerError::RequestTimeoutError))
        .map_err(transient_error(action))
}

/// Every error is transient, because no event reports that an image, a network or a permission has been
/// fixed.
fn transient_error(action: &str) -> impl Fn(DockerError) -> Error {
    move |error| {
        let cause = match &error {
            DockerError::DockerResponseServerError { message, .. } => message.clone(),
            DockerError::RequestTimeoutError => "the Docker Engine does not respond".into(),
            other => {
                let causes =
                    std::iter::successors(Some(other as &dyn std::error::Error), |error| error.source());
                causes.last().map(ToString::to_string).unwrap_or_default()
            }
        };
        Error::Transient(format!("cannot {action}: {cause}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_socket_or_has_a_port() {
        for (text, is_valid) in [
            ("unix:///var/run/docker.sock", true),
            ("tcp://127.0.0.1:2375", true),
            ("tcp://[::1]:2375", true),
            ("tcp://engine", false),
            ("tcp://engine:2375/path", false),
            ("unix://docker.sock", false),
            ("/var/run/docker.sock", false),
            ("ssh://root@engine:22", false),
        ] {
            assert_eq!(text.parse::<EngineAddress>().is_ok(), is_valid, "{text}");
        }
    }
}
