use std::sync::Arc;

use async_trait::async_trait;
use futures::future::join_all;
use http::{Method, StatusCode};
use machinist_actuator::{Launch, Listed, Removal, Report, State};
use machinist_actuator_cloud::{Driver, Failure, Fault, Memo, Pace, Sighting, read_spec};
use machinist_api::{azure_virtual_machine::AzureVirtualMachineSpec, builtin::TemplateStatus};
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::{
    arm::{Answer, Arm},
    blueprint,
    capacity::{self, Sizes},
    lookup::{self, Notes},
    names::{self, VMS},
    operation::Operation,
    parts::Parts,
    refusal::Refusal,
};

pub(crate) type Subject = machinist_actuator_cloud::Subject<Notes>;

/// One resource group, as one principal sees it.
pub struct ResourceGroup {
    arm: Arm,
    parts: Parts,
    exists: Memo<IgnoredAny>,
    sizes: Memo<Arc<Sizes>>,
}

impl ResourceGroup {
    pub(crate) fn new(arm: Arm, pace: Pace) -> Self {
        Self { arm, parts: Parts::new(pace), exists: Memo::new(pace.poll), sizes: Memo::new(pace.rest()) }
    }

    /// A member of a scale set is deleted like any other VM. Writing the set's capacity would have Azure pick victims.
    async fn delete(&self, name: &str, removal: Removal) -> Result<Answer, Refusal> {
        let mut url = self.arm.url_of(VMS, &[name]);
        if removal == Removal::Forced {
            url.query_pairs_mut().append_pair("forceDeletion", "true");
        }
        self.arm.call(&format!("delete VM {name}"), Method::DELETE, &url, None).await
    }
}

#[async_trait]
impl Driver for ResourceGroup {
    type Notes = Notes;

    const BATCH: usize = 1;

    async fn scope(&self) -> Result<String, Failure> {
        Ok(self.arm.place.scope())
    }

    /// An instance that is assigned to a mistyped group would take long to be called gone.
    async fn admit(&self) -> Result<(), Failure> {
        let (place, url) = (&self.arm.place, self.arm.url(&self.arm.place.id(), "2021-04-01"));
        let read = async { Ok(self.arm.get(&format!("read resource group {}", place.group), &url).await?) };
        self.exists.get("", read).await.map(drop)
    }

    async fn look(&self, subjects: &[Subject]) -> Vec<Result<Sighting, Failure>> {
        join_all(subjects.iter().map(|subject| lookup::look(&self.arm, subject))).await
    }

    async fn sift(&self, resting: Vec<Subject>) -> Vec<Subject> {
        lookup::sift(&self.arm, resting).await
    }

    async fn launch(&self, subject: &Subject, launch: &Launch) -> Result<Report, Failure> {
        let (arm, name) = (&self.arm, names::vm(&subject.instance));
        let has_failed = matches!(subject.notes.lock().glance, Some((Some(_), _)));
        let answer = if has_failed {
            arm.call(&format!("reapply VM {name}"), Method::POST, &arm.url_of(VMS, &[&name, "reapply"]), None)
                .await?
        } else {
            let body = blueprint::body(&subject.instance, launch)?;
            arm.call(&format!("create VM {name}"), Method::PUT, &arm.url_of(VMS, &[&name]), Some(&body))
                .await?
        };
        {
            let mut notes = subject.notes.lock();
            (notes.creation, notes.setback) = (Operation::begun_by(&answer, arm), None);
        }
        Ok(lookup::report(arm, subject, State::Pending, "Azure is creating its VM".into()))
    }

    async fn remove(&self, subject: &Subject, removal: Removal) -> Result<(), Failure> {
        let name = names::vm(&subject.instance);
        let answer = match self.delete(&name, removal).await {
            // Dedicated hosts and isolated sizes refuse force, and the latter cannot be told in advance.
            Err(refusal) if removal == Removal::Forced && refusal.is_prohibition() => {
                if subject.notes.lock().is_going == Some(true) {
                    return Ok(());
                }
                self.delete(&name, Removal::Graceful).await?
            }
            answer => answer?,
        };
        if answer.status() == StatusCode::NO_CONTENT {
            return Err(Failure::new(
                Fault::Busy,
                format!("Azure found no VM {name} to delete, but may be lagging"),
            ));
        }
        let mut notes = subject.notes.lock();
        (notes.deletion, notes.is_going) = (Operation::begun_by(&answer, &self.arm), Some(true));
        Ok(())
    }

    async fn tidy(&self, subject: &Subject) -> Result<Option<String>, Failure> {
        self.parts.remove(&self.arm, subject).await
    }

    async fn list(&self) -> Result<Vec<Listed>, Failure> {
        lookup::list(&self.arm).await
    }

    async fn capacity(&self, spec: &Value) -> Result<TemplateStatus, Failure> {
        let AzureVirtualMachineSpec { location, size, os_disk, .. } = read_spec(spec)?;
        let sizes =
            self.sizes.get(&location, async { capacity::sizes(&self.arm, &location).await.map(Arc::new) });
        let status = sizes.await?.get(&size.to_ascii_lowercase()).cloned();
        let status =
            status.ok_or_else(|| Failure::new(Fault::Invalid, format!("{location} has no size {size}")))?;
        Ok(status.with_disk(os_disk.and_then(|disk| disk.size_gib)))
    }
}
