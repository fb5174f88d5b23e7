use std::sync::Arc;

use async_trait::async_trait;
use machinist_actuator::{Launch, Listed, Removal, Report};
use machinist_actuator_cloud::{Batcher, Driver, Failure, Fault, Memo, Pace, Sighting, read_spec};
use machinist_api::{builtin::TemplateStatus, ec2_machine::Ec2MachineSpec};
use serde_json::Value;

use crate::{
    capacity,
    client::Client,
    launch::{self, Volume},
    lookup, terminate,
    wire::Handle,
};

pub(crate) type Subject = machinist_actuator_cloud::Subject<Option<Handle>>;

/// One region of one account.
pub struct Region {
    client: Arc<Client>,
    images: Memo<Vec<Volume>>,
    types: Memo<TemplateStatus>,
    terminations: Batcher<(Handle, Removal), ()>,
}

impl Region {
    pub(crate) fn new(client: Client, pace: Pace) -> Self {
        let (images, types) = (Memo::new(pace.poll), Memo::new(pace.rest()));
        Self { client: Arc::new(client), images, types, terminations: Batcher::default() }
    }
}

#[async_trait]
impl Driver for Region {
    /// Which instance it has turned out to be.
    type Notes = Option<Handle>;

    const BATCH: usize = lookup::BATCH;

    async fn scope(&self) -> Result<String, Failure> {
        self.client.scope().await
    }

    async fn look(&self, subjects: &[Subject]) -> Vec<Result<Sighting, Failure>> {
        lookup::look(&self.client, subjects).await
    }

    async fn launch(&self, subject: &Subject, launch: &Launch) -> Result<Report, Failure> {
        let spec: Ec2MachineSpec = read_spec(&launch.spec)?;
        let volumes = self.images.get(&spec.image_id, launch::volumes(&self.client, &spec.image_id)).await;
        let query = launch::query(&subject.instance, launch, &spec, &volumes.map_err(Failure::beforehand)?)?;
        let servers = self.client.run(&query).await?.instances_set.item;
        let Some(server) = servers.iter().find(|server| !server.instance_id.is_empty()) else {
            return Err(Failure::new(Fault::Unsure, "the answer to RunInstances names no instance"));
        };
        *subject.notes.lock() = Some(server.handle());
        Ok(server.report())
    }

    async fn remove(&self, subject: &Subject, removal: Removal) -> Result<(), Failure> {
        let (client, handle) = (self.client.clone(), subject.notes.lock().clone());
        let handle =
            handle.ok_or_else(|| Failure::new(Fault::Busy, "the instance has not been found yet"))?;
        self.terminations
            .join((handle, removal), async move |orders| terminate::all(&client, orders).await)
            .await
    }

    async fn list(&self) -> Result<Vec<Listed>, Failure> {
        lookup::list(&self.client).await
    }

    async fn capacity(&self, spec: &Value) -> Result<TemplateStatus, Failure> {
        let Ec2MachineSpec { instance_type, root_volume, .. } = read_spec(spec)?;
        let status = self.types.get(&instance_type, capacity::of(&self.client, &instance_type)).await?;
        Ok(status.with_disk(root_volume.and_then(|volume| volume.size_gib)))
    }
}
