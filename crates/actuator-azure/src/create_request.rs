//! Builds the single request that creates a VM, its disk and its network interface. A separately created
//! interface would leak if the VM's creation failed.

use base64::{Engine, prelude::BASE64_STANDARD};
use machinist_actuator::{Instance, Launch};
use machinist_actuator_cloud::{Failure, FailureKind, parse_spec};
use machinist_api::azure_virtual_machine::{AzureVirtualMachineSpec as Spec, Image, OsDisk};
use serde_json::{Map, Value, json};

use crate::{TAGS, names};

const MAX_CUSTOM_DATA: usize = 65_535;

pub(crate) fn body(instance: &Instance, launch: &Launch) -> Result<Value, Failure> {
    let spec: Spec = parse_spec(&launch.spec)?;
    let reference = |id: &Option<String>| id.as_ref().map(|id| json!({"id": id}));
    let OsDisk { size_gib, type_, encryption_set_id } = spec.os_disk.clone().unwrap_or_default();
    let managed_disk =
        json!({"storageAccountType": type_, "diskEncryptionSet": reference(&encryption_set_id)});
    let address =
        json!({"name": "primary", "properties": {"primary": true, "subnet": {"id": spec.subnet_id}}});
    let interface = json!({
        "primary": true,
        "deleteOption": "Delete",
        "enableIPForwarding": spec.ip_forwarding,
        "networkSecurityGroup": reference(&spec.security_group_id),
        "ipConfigurations": [address],
    });
    let secure_boot = json!({"securityType": "TrustedLaunch", "uefiSettings": {"secureBootEnabled": true, "vTpmEnabled": true}});
    // With a maximum price of -1, the VM is never evicted because of the price.
    let price =
        spec.spot.as_ref().map(|spot| spot.max_price.as_ref().and_then(|it| it.parse().ok()).unwrap_or(-1.0));
    let mut body = json!({
        "location": spec.location,
        "zones": spec.zone.as_ref().map(|zone| [zone]),
        "tags": TAGS.for_launch(instance, launch, &spec.tags)?,
        "identity": identity(&spec),
        "properties": {
            "hardwareProfile": {"vmSize": spec.size},
            "storageProfile": {
                "imageReference": image(&spec.image),
                "osDisk": {
                    "name": names::disk(instance),
                    "createOption": "FromImage",
                    "deleteOption": "Delete",
                    "diskSizeGB": size_gib,
                    "managedDisk": managed_disk,
                },
            },
            "osProfile": os_profile(instance, launch, &spec)?,
            "networkProfile": {
                "networkApiVersion": "2020-11-01",
                "networkInterfaceConfigurations": [{"name": names::interface(instance), "properties": interface}],
            },
            "securityProfile": spec.trusted_launch.then_some(secure_boot),
            "virtualMachineScaleSet": reference(&spec.scale_set_id),
            "priority": price.map(|_| "Spot"),
            "evictionPolicy": price.map(|_| "Delete"),
            "billingProfile": price.map(|price: f64| json!({"maxPrice": price})),
        },
    });
    drop_nulls(&mut body);
    Ok(body)
}

/// The bootstrap data is sent as custom data, because any process on the VM could read user data from the
/// metadata service.
fn os_profile(instance: &Instance, launch: &Launch, spec: &Spec) -> Result<Value, Failure> {
    let data = &launch.bootstrap_data;
    if data.len() > MAX_CUSTOM_DATA {
        let message = format!(
            "the bootstrap data has {} bytes, but Azure allows at most {MAX_CUSTOM_DATA}",
            data.len()
        );
        return Err(Failure::new(FailureKind::Invalid, message));
    }
    let user = spec.admin_username.as_deref().unwrap_or("azureuser");
    let key =
        json!({"path": format!("/home/{user}/.ssh/authorized_keys"), "keyData": spec.ssh_public_key.trim()});
    Ok(json!({
        "computerName": names::vm(instance),
        "adminUsername": user,
        "customData": (!data.is_empty()).then(|| BASE64_STANDARD.encode(data)),
        "linuxConfiguration": {"disablePasswordAuthentication": true, "ssh": {"publicKeys": [key]}},
    }))
}

fn image(Image { id, marketplace }: &Image) -> Value {
    let Some(id) = id else { return json!(marketplace) };
    let field = match id.split('/').nth(1).map(str::to_ascii_lowercase).as_deref() {
        Some("sharedgalleries") => "sharedGalleryImageId",
        Some("communitygalleries") => "communityGalleryImageId",
        _ => "id",
    };
    json!({field: id})
}

fn identity(spec: &Spec) -> Value {
    let assigned: Map<_, _> = spec.identity_ids.iter().map(|id| (id.clone(), json!({}))).collect();
    match (spec.system_assigned_identity, assigned.is_empty()) {
        (false, true) => Value::Null,
        (true, true) => json!({"type": "SystemAssigned"}),
        (false, false) => json!({"type": "UserAssigned", "userAssignedIdentities": assigned}),
        (true, false) => json!({"type": "SystemAssigned, UserAssigned", "userAssignedIdentities": assigned}),
    }
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
