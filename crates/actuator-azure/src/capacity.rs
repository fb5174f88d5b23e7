//! Looks up the Node capacity of each VM size.

use std::collections::HashMap;

use machinist_actuator_cloud::Failure;
use machinist_api::builtin::{Platform, TemplateStatus};
use serde::Deserialize;

use crate::arm::ArmClient;

/// The capacity of each VM size, keyed by the size's name in lower case.
pub(crate) type Sizes = HashMap<String, TemplateStatus>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Sku {
    resource_type: Option<String>,
    name: Option<String>,
    capabilities: Option<Vec<Capability>>,
}

#[derive(Deserialize)]
struct Capability {
    name: Option<String>,
    value: Option<String>,
}

/// Lists all VM sizes in a location. The API can filter by location, but not by size.
pub(crate) async fn sizes(arm: &ArmClient, location: &str) -> Result<Sizes, Failure> {
    let path = format!("/subscriptions/{}/providers/Microsoft.Compute/skus", arm.resource_group.subscription);
    let mut url = arm.url(&path, "2021-07-01");
    url.query_pairs_mut().append_pair("$filter", &format!("location eq '{}'", location.replace('\'', "''")));
    let skus: Vec<Sku> = arm.list(&format!("list the VM sizes in {location}"), url).await?;
    let vm_skus = skus.iter().filter(|sku| sku.resource_type.as_deref() == Some("virtualMachines"));
    Ok(vm_skus.filter_map(|sku| Some((sku.name.as_ref()?.to_ascii_lowercase(), sku.status()?))).collect())
}

impl Sku {
    fn status(&self) -> Option<TemplateStatus> {
        // Some sizes have cores disabled to reduce licence costs.
        let cpus = self.number("vCPUsAvailable").or(self.number("vCPUs"))?;
        let amounts = [
            ("cpu", Some(cpus.to_string())),
            ("memory", Some(format!("{}Mi", (self.number("MemoryGB")? * 1024.0).floor()))),
            (
                "nvidia.com/gpu",
                self.number("GPUs").filter(|count| *count >= 1.0).map(|count| count.to_string()),
            ),
        ];
        Some(TemplateStatus {
            capacity: amounts.into_iter().filter_map(|(name, amount)| Some((name.into(), amount?))).collect(),
            node_info: Platform::linux_on(self.text("CpuArchitectureType").unwrap_or("x64")),
        })
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.capabilities.iter().flatten().find(|it| it.name.as_deref() == Some(name))?.value.as_deref()
    }

    fn number(&self, name: &str) -> Option<f64> {
        self.text(name)?.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0)
    }
}
