use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use kube::{CustomResourceExt, ResourceExt};

use crate::{
    AzureVirtualMachine, AzureVirtualMachineTemplate, Cluster, ContainerMachine, ContainerMachineTemplate,
    Ec2Machine, Ec2MachineTemplate, JoinConfig, JoinConfigTemplate, LocalMachine, LocalMachineTemplate,
    Machine, MachineDeployment, MachineDrainRule, MachineSet, NodeTombstone, machine_pool::MachinePool,
};

/// Deleting a CRD deletes every object of its kind, and providers then destroy their servers.
/// These tell Helm, Argo CD and Flux never to.
const KEEP: [(&str, &str); 3] = [
    ("helm.sh/resource-policy", "keep"),
    ("argocd.argoproj.io/sync-options", "Prune=false,Delete=false"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
];

/// The definitions of every kind that machinist serves.
pub fn crds() -> Vec<CustomResourceDefinition> {
    let mut crds = vec![
        Cluster::crd(),
        Machine::crd(),
        MachineSet::crd(),
        MachineDeployment::crd(),
        MachinePool::crd(),
        MachineDrainRule::crd(),
        LocalMachine::crd(),
        LocalMachineTemplate::crd(),
        ContainerMachine::crd(),
        ContainerMachineTemplate::crd(),
        Ec2Machine::crd(),
        Ec2MachineTemplate::crd(),
        AzureVirtualMachine::crd(),
        AzureVirtualMachineTemplate::crd(),
        JoinConfig::crd(),
        JoinConfigTemplate::crd(),
        NodeTombstone::crd(),
    ];
    for crd in &mut crds {
        crd.annotations_mut().extend(KEEP.map(|(key, value)| (key.into(), value.into())));
    }
    let versions = crds.iter_mut().flat_map(|crd| &mut crd.spec.versions);
    versions
        .filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut())
        .for_each(store_as_sent);
    crds
}

/// Undoes what the derives add. Like upstream's, our schemas drop a null and fill in no default.
fn store_as_sent(schema: &mut JSONSchemaProps) {
    schema.nullable = None;
    schema.default = None;
    if let Some(choices) = &mut schema.enum_ {
        choices.retain(|choice| !choice.0.is_null());
    }
    schema.properties.iter_mut().flat_map(|properties| properties.values_mut()).for_each(store_as_sent);
    if let Some(JSONSchemaPropsOrArray::Schema(items)) = &mut schema.items {
        store_as_sent(items);
    }
}
