use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionVersion, CustomResourceValidation, JSONSchemaProps,
    JSONSchemaPropsOrArray,
};
use kube::{CustomResourceExt, ResourceExt};

use crate::{
    AzureVirtualMachine, AzureVirtualMachineTemplate, Cluster, ClusterResourceSet, ClusterResourceSetBinding,
    ContainerMachine, ContainerMachineTemplate, DisruptionPolicy, Ec2Machine, Ec2MachineTemplate, JoinConfig,
    JoinConfigTemplate, LateNodeWatch, LocalMachine, LocalMachineTemplate, Machine, MachineDeployment,
    MachineDrainRule, MachineHealthCheck, MachinePool, MachineSet, NodeTombstone, defaults,
    ipam::{IpAddress, IpAddressClaim},
};

/// These annotations tell Helm, Argo CD and Flux never to delete a CRD. Deleting a CRD deletes every object
/// of its kind, and providers then destroy the instances.
const KEEP_ANNOTATIONS: [(&str, &str); 3] = [
    ("helm.sh/resource-policy", "keep"),
    ("argocd.argoproj.io/sync-options", "Prune=false,Delete=false"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
];

/// `clusterctl move` moves only the kinds whose CRDs have this label, and silently skips all other kinds.
const CLUSTERCTL_LABEL: &str = "clusterctl.cluster.x-k8s.io";

/// The admission policies that are installed with the CRDs, and their bindings, as YAML.
pub const ADMISSION_POLICIES: &str = include_str!("admission.yaml");
/// The name of each policy. A policy's binding has the same name.
pub const ADMISSION_POLICY_NAMES: [&str; 2] =
    ["deletion-order.machinist.cluster.x-k8s.io", "protect.machinist.cluster.x-k8s.io"];

/// A CRD's name, and the function that builds the CRD.
type Kind = (&'static str, fn() -> CustomResourceDefinition);

fn kinds() -> Vec<Kind> {
    fn kind<K: CustomResourceExt>() -> Kind {
        (K::crd_name(), K::crd)
    }
    fn kind_also_in_v1beta1<K: CustomResourceExt>() -> Kind {
        (K::crd_name(), || with_v1beta1(K::crd()))
    }
    vec![
        kind::<Cluster>(),
        kind::<Machine>(),
        kind::<MachineSet>(),
        kind::<MachineDeployment>(),
        kind::<MachinePool>(),
        kind::<MachineDrainRule>(),
        kind::<MachineHealthCheck>(),
        kind::<ClusterResourceSet>(),
        kind::<ClusterResourceSetBinding>(),
        kind_also_in_v1beta1::<IpAddressClaim>(),
        kind_also_in_v1beta1::<IpAddress>(),
        kind::<LocalMachine>(),
        kind::<LocalMachineTemplate>(),
        kind::<ContainerMachine>(),
        kind::<ContainerMachineTemplate>(),
        kind::<Ec2Machine>(),
        kind::<Ec2MachineTemplate>(),
        kind::<AzureVirtualMachine>(),
        kind::<AzureVirtualMachineTemplate>(),
        kind::<JoinConfig>(),
        kind::<JoinConfigTemplate>(),
        kind::<NodeTombstone>(),
        kind::<LateNodeWatch>(),
        kind::<DisruptionPolicy>(),
    ]
}

/// Also serves the kind in v1beta1, with the same schema.
fn with_v1beta1(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    let older = crd.spec.versions.first().cloned();
    let older =
        older.map(|it| CustomResourceDefinitionVersion { name: "v1beta1".into(), storage: false, ..it });
    crd.spec.versions.extend(older);
    crd
}

/// The names of [`crds`], without the cost of building their schemas.
pub fn crd_names() -> impl Iterator<Item = &'static str> {
    kinds().into_iter().map(|(name, _)| name)
}

/// The definitions of every kind that machinist serves.
pub fn crds() -> Vec<CustomResourceDefinition> {
    let mut crds: Vec<_> = kinds().into_iter().map(|(_, build)| build()).collect();
    for crd in &mut crds {
        crd.annotations_mut().extend(KEEP_ANNOTATIONS.map(|(key, value)| (key.into(), value.into())));
        crd.labels_mut().insert(CLUSTERCTL_LABEL.into(), String::new());
        for version in &mut crd.spec.versions {
            if let Some(schema) = version.schema.as_mut().and_then(|it| it.open_api_v3_schema.as_mut()) {
                remove_nullable_and_defaults(schema);
                defaults::add(&crd.spec.names.kind, schema);
            }
        }
        if crd.spec.versions.iter().all(|version| version.name == "v1beta2") {
            crd.spec.versions.push(unserved_v1beta1());
        }
    }
    crds
}

/// An object that comes from Cluster API can have managed fields in v1beta1. If its CRD does not list that version, the
/// API server refuses every server-side apply to the object, and drops all its managed fields on any other write.
fn unserved_v1beta1() -> CustomResourceDefinitionVersion {
    let anything = JSONSchemaProps {
        type_: Some("object".into()),
        x_kubernetes_preserve_unknown_fields: Some(true),
        ..JSONSchemaProps::default()
    };
    CustomResourceDefinitionVersion {
        name: "v1beta1".into(),
        schema: Some(CustomResourceValidation { open_api_v3_schema: Some(anything) }),
        ..CustomResourceDefinitionVersion::default()
    }
}

/// Removes the `nullable` and `default` that the derive macros add. As with Cluster API's schemas, the API
/// server then drops null values.
fn remove_nullable_and_defaults(schema: &mut JSONSchemaProps) {
    schema.nullable = None;
    schema.default = None;
    if let Some(choices) = &mut schema.enum_ {
        choices.retain(|choice| !choice.0.is_null());
    }
    schema
        .properties
        .iter_mut()
        .flat_map(|properties| properties.values_mut())
        .for_each(remove_nullable_and_defaults);
    if let Some(JSONSchemaPropsOrArray::Schema(items)) = &mut schema.items {
        remove_nullable_and_defaults(items);
    }
}
