//! Writes the objects of one resource to a workload cluster.

use std::collections::HashMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;
use kube::{
    Client, Resource,
    api::{DynamicObject, GetParams, ObjectMeta, PartialObjectMeta, PostParams},
    core::Request,
};
use machinist_api::resource_set::{ResourceKind, Strategy};
use machinist_runtime::{
    api::Decoded,
    error::{describe, is_not_found},
    text::join_first_few,
};
use serde_json::{Map, Value, json};

use super::manifests::{Header, Manifest};

pub(super) struct Applier<'a> {
    client: &'a Client,
    strategy: Strategy,
    /// The kinds that the cluster serves, by API version.
    served: HashMap<String, Vec<APIResource>>,
}

enum Failure {
    NotServed,
    Request(kube::Error),
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        Self::Request(error)
    }
}

impl<'a> Applier<'a> {
    pub(super) fn new(client: &'a Client, strategy: Strategy) -> Self {
        Self { client, strategy, served: HashMap::new() }
    }

    /// An object that is refused does not hold the others. The error names each such object.
    pub(super) async fn apply(
        &mut self,
        source: ResourceKind,
        manifests: Vec<Manifest>,
    ) -> Result<(), String> {
        let mut failures = Vec::new();
        for Manifest { header, fields } in manifests {
            match self.apply_one(&header, fields).await {
                Ok(()) => {}
                Err(Failure::NotServed) => {
                    failures.push(format!(
                        "cannot apply {header}: the cluster does not serve its kind in {}",
                        header.api_version
                    ));
                }
                Err(Failure::Request(error)) => {
                    failures.push(format!("cannot apply {header}: {}", explain(&error, source)));
                    // Each further object could take as long to fail.
                    if !matches!(error, kube::Error::Api(status) if status.code < 500) {
                        break;
                    }
                }
            }
        }
        if failures.is_empty() { Ok(()) } else { Err(join_first_few(failures, "; ")) }
    }

    async fn apply_one(&mut self, header: &Header, mut fields: Map<String, Value>) -> Result<(), Failure> {
        let (collection, name) = (self.collection_of(header).await?, &*header.metadata.name);
        let live = match self.strategy {
            Strategy::ApplyOnce => None,
            Strategy::Reconcile => self.read(&collection, name).await?,
        };
        if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
            // A manifest that was exported from a cluster has these.
            metadata
                .retain(|field, _| !["resourceVersion", "uid", "managedFields"].contains(&field.as_str()));
            if let Some(live) = &live {
                metadata.insert("resourceVersion".into(), json!(live.resource_version));
                metadata.entry("finalizers").or_insert(json!(live.finalizers));
            }
        }
        let (params, body) = (PostParams::default(), Value::Object(fields).to_string().into_bytes());
        let request = match live {
            Some(_) => collection.replace(name, &params, body),
            None => collection.create(&params, body),
        };
        match self.client.request_text(request.map_err(kube::Error::BuildRequest)?).await {
            Ok(_) => Ok(()),
            // The API server can refuse a copy for another reason than its name, such as a Service's port that is taken.
            Err(kube::Error::Api(status))
                if self.strategy == Strategy::ApplyOnce
                    && (status.is_already_exists()
                        || matches!(self.read(&collection, name).await, Ok(Some(_)))) =>
            {
                Ok(())
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn read(&self, collection: &Request, name: &str) -> kube::Result<Option<ObjectMeta>> {
        let request =
            collection.get_metadata(name, &GetParams::default()).map_err(kube::Error::BuildRequest)?;
        match self.client.request::<Decoded<PartialObjectMeta<DynamicObject>>>(request).await {
            Ok(object) => Ok(Some(object.meta().clone())),
            Err(error) if is_not_found(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn collection_of(&mut self, header: &Header) -> Result<Request, Failure> {
        let version = &header.api_version;
        let root = if version.contains('/') { "apis" } else { "api" };
        if !self.served.contains_key(version) {
            let listed = match root {
                "api" => self.client.list_core_api_resources(version).await,
                _ => self.client.list_api_group_resources(version).await,
            };
            let kinds = match listed {
                Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
                listed => listed?.resources,
            };
            self.served.insert(version.clone(), kinds);
        }
        let mut kinds = self.served.get(version).into_iter().flatten();
        let kind =
            kinds.find(|it| it.kind == header.kind && !it.name.contains('/')).ok_or(Failure::NotServed)?;
        let scope =
            if kind.namespaced { format!("/namespaces/{}", header.namespace()) } else { String::new() };
        Ok(Request::new(format!("/{root}/{version}{scope}/{}", kind.name)))
    }
}

/// The API server's message can quote the object. For an object from a Secret, only the fields are named.
fn explain(error: &kube::Error, source: ResourceKind) -> String {
    match (error, source) {
        (kube::Error::Api(status), ResourceKind::Secret) if !status.reason.contains(' ') => {
            let fields = status.details.iter().flat_map(|it| &it.causes).map(|cause| cause.field.clone());
            let fields = join_first_few(fields.filter(|field| !field.is_empty()), ", ");
            format!("refused with HTTP {} {} {fields}", status.code, status.reason).trim_end().into()
        }
        _ => describe(error),
    }
}
