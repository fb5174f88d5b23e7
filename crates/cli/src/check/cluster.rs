//! Reads a management cluster. It sends only GET requests, and never connects to a workload cluster.

use futures::{StreamExt, stream};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};
use machinist_api::{Name, keys::contract};
use machinist_runtime::{
    client,
    error::{describe, is_not_found},
    leader::LeaderFence,
    meta::is_valid_name,
};
use serde_json::{Value, json};

use super::{
    ClusterQuery,
    input::{Input, Server},
    kinds::{
        CLUSTER, CORE_KINDS, CRD, EXTENSION, KUBECONFIG_SUFFIX, Kind, MACHINE, SECRET, VERSIONS, WEBHOOKS,
    },
    metrics,
};

const PAGE_SIZE: u32 = 200;
const CONCURRENT_READS: usize = 8;

struct Reader {
    client: Client,
    input: Input,
}

pub(super) async fn read(query: &ClusterQuery) -> Result<Input, String> {
    let namespace = &*query.namespace;
    if !namespace.is_empty() && !is_valid_name(&Name::new(namespace, "any")) {
        return Err("invalid namespace: use only lower-case letters, digits and '-'".into());
    }
    let client = client::to_management_cluster(query.config.clone(), LeaderFence::default())?;
    let kinds = served_versions(&client).await;
    let kinds = kinds.map_err(|error| format!("cannot read the cluster's APIs: {}", describe(&error)))?;
    let mut server =
        Server { served: kinds, kubectl_flags: query.kubectl_flags.clone(), ..Server::default() };
    if server.newest(MACHINE).is_none() {
        return Err(
            "the cluster serves no Machines; check that the kubeconfig is for the management cluster".into(),
        );
    }

    let mut reader = Reader { client, input: Input::default() };
    if server.has_old_and_new() {
        reader.metrics(&mut server, query.skip_metrics).await;
    }
    reader.core_objects(&mut server, namespace).await;
    let clusters = reader.input.all(CLUSTER);
    let secrets = clusters.map(|it| Name::new(it.namespace(), format!("{}{KUBECONFIG_SUFFIX}", it.name())));
    reader.get_all(SECRET, secrets.collect()).await;
    reader.get_all(CRD, CORE_KINDS.map(|kind| Name::new("", kind.resource())).into()).await;
    reader.old_provider_crds().await;
    for kind in WEBHOOKS {
        reader.list(kind, "v1", "").await;
    }
    Ok(Input { server: Some(server), ..reader.input })
}

/// Uses discovery, which needs no permission, and does not count as a request for a kind.
async fn served_versions(client: &Client) -> kube::Result<Vec<(Kind, &'static str)>> {
    let mut served = Vec::new();
    for group in client.list_api_groups().await?.groups {
        let kinds: Vec<_> = CORE_KINDS.into_iter().filter(|kind| kind.group == group.name).collect();
        for version in VERSIONS {
            if !kinds.is_empty() && group.versions.iter().any(|it| it.version == version) {
                let found = client.list_api_group_resources(&format!("{}/{version}", group.name)).await?;
                let kinds =
                    kinds.iter().filter(|kind| found.resources.iter().any(|it| it.name == kind.plural));
                served.extend(kinds.map(|kind| (*kind, version)));
            }
        }
    }
    Ok(served)
}

impl Reader {
    async fn metrics(&mut self, server: &mut Server, skip: bool) {
        if skip {
            let note = "The metrics were skipped, so programs that only read v1beta1 were not looked for.";
            return self.input.notes.push(note.into());
        }
        let read = async {
            let request = http::Request::get("/metrics").body(Vec::new()).map_err(kube::Error::HttpError)?;
            self.client.request_text(request).await
        };
        let why = match read.await {
            Ok(text) if text.contains("apiserver_request_total") => {
                server.usage = metrics::parse(&text);
                return self.input.notes.extend(metrics::note_on_lists(&server.usage));
            }
            Ok(_) => "the answer has no request metrics".into(),
            Err(error) => describe(&error),
        };
        self.input.cannot_read("the API server's /metrics", format!("{why}; --skip-metrics leaves them out"));
    }

    async fn core_objects(&mut self, server: &mut Server, namespace: &str) {
        for kind in CORE_KINDS {
            let Some(version) = server.newest(kind) else { continue };
            let namespace = if kind == EXTENSION { "" } else { namespace };
            if self.list(kind, version, namespace).await == Some(0) && namespace.is_empty() {
                server.empty.push(kind);
            }
        }
        // A list in a namespace that does not exist is empty too, so a mistyped name must not pass.
        if !namespace.is_empty()
            && self.input.objects.iter().all(|it| it.namespace().is_empty())
            && self.input.unread.is_empty()
        {
            self.input.cannot_read(
                format!("namespace {namespace}"),
                "it has no object of Cluster API; check its name",
            );
        }
    }

    /// Returns the number of objects, or `None` if the list could not be read to its end.
    async fn list(&mut self, kind: Kind, version: &str, namespace: &str) -> Option<usize> {
        let (api, mut count) = (self.api(kind, version, namespace), 0);
        let mut params = ListParams::default().limit(PAGE_SIZE);
        loop {
            let page = api.list(&params).await;
            let page =
                page.map_err(|error| self.input.cannot_read(kind.resource(), describe(&error))).ok()?;
            count += page.items.len();
            for object in page.items {
                self.add(kind, version, json!(object));
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Some(count);
            }
        }
    }

    /// An object that does not exist is not an error. A new Cluster has no kubeconfig yet.
    async fn get_all(&mut self, kind: Kind, names: Vec<Name>) {
        let get = async |name: Name| (self.api(kind, "v1", &name.namespace).get(&name.name).await, name);
        let answers: Vec<_> = stream::iter(names).map(get).buffered(CONCURRENT_READS).collect().await;
        for (answer, name) in answers {
            match answer {
                Ok(object) => self.add(kind, "v1", json!(object)),
                Err(error) if is_not_found(&error) => {}
                Err(error) => {
                    let what = format!("{} {}", kind.name, name.to_string().trim_start_matches('/'));
                    self.input.cannot_read(what, describe(&error));
                }
            }
        }
    }

    /// Reads only the metadata, because a provider's schemas are large.
    async fn old_provider_crds(&mut self) {
        let selector = ListParams::default().labels(&format!("{},!{}", contract::V1BETA1, contract::V1BETA2));
        match self.api(CRD, "v1", "").list_metadata(&selector).await {
            Ok(list) => {
                let is_core = |name: &Option<String>| name.as_deref().and_then(Kind::of_resource).is_some();
                for crd in list.into_iter().filter(|crd| !is_core(&crd.metadata.name)) {
                    self.add(CRD, "v1", json!({"metadata": crd.metadata}));
                }
            }
            Err(error) => self.input.cannot_read(CRD.resource(), describe(&error)),
        }
    }

    /// The items of a list of a built-in kind do not name their kind.
    fn add(&mut self, kind: Kind, version: &str, mut object: Value) {
        if let Some(fields) = object.as_object_mut() {
            fields.insert("apiVersion".into(), resource(kind, version).api_version.into());
            fields.insert("kind".into(), kind.name.into());
        }
        self.input.add(object, None);
    }

    fn api(&self, kind: Kind, version: &str, namespace: &str) -> Api<DynamicObject> {
        if namespace.is_empty() {
            Api::all_with(self.client.clone(), &resource(kind, version))
        } else {
            Api::namespaced_with(self.client.clone(), namespace, &resource(kind, version))
        }
    }
}

fn resource(kind: Kind, version: &str) -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(kind.group, version, kind.name), kind.plural)
}
