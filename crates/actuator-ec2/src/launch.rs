//! Builds the `RunInstances` request. The same object and bootstrap data always give the same request,
//! because EC2 rejects a retry that has the same client token and different parameters.

use base64::{Engine, prelude::BASE64_STANDARD};
use machinist_actuator::{Instance, Launch};
use machinist_actuator_cloud::{Failure, FailureKind, tags::fingerprint};
use machinist_api::ec2_machine::{Ec2MachineSpec, RootVolume};

use crate::{
    TAGS,
    client::{Ec2Client, Query},
    models::{BlockDeviceMapping, DescribeImagesResponse},
};

const MAX_USER_DATA: usize = 16 * 1024;

/// One of an image's EBS volumes.
#[derive(Clone)]
pub(crate) struct Volume {
    device: String,
    size_gib: Option<i32>,
    is_root: bool,
}

pub(crate) async fn image_volumes(client: &Ec2Client, image_id: &str) -> Result<Vec<Volume>, Failure> {
    let images: DescribeImagesResponse =
        client.describe(Query::new("DescribeImages").set("ImageId.1", image_id)).await?;
    let Some(image) = images.images_set.item.into_iter().next() else {
        return Err(Failure::new(
            FailureKind::Denied,
            format!("DescribeImages: image {image_id} is not visible to this account"),
        ));
    };
    let volume = |BlockDeviceMapping { device_name: device, ebs }| {
        Some(Volume { size_gib: ebs?.volume_size, is_root: device == image.root_device_name, device })
    };
    Ok(image.block_device_mapping.item.into_iter().filter_map(volume).collect())
}

pub(crate) fn run_instances_query(
    instance: &Instance,
    launch: &Launch,
    spec: &Ec2MachineSpec,
    volumes: &[Volume],
) -> Result<Query, Failure> {
    let data = &launch.bootstrap_data;
    if data.len() > MAX_USER_DATA {
        let message =
            format!("the bootstrap data has {} bytes, but EC2 allows at most {MAX_USER_DATA}", data.len());
        return Err(Failure::new(FailureKind::Invalid, message));
    }
    let is_arn = spec.instance_profile.as_ref().is_some_and(|profile| profile.starts_with("arn:"));
    let mut query = Query::new("RunInstances");
    query
        .set("ClientToken", &fingerprint(instance))
        .set("MinCount", "1")
        .set("MaxCount", "1")
        .set("ImageId", &spec.image_id)
        .set("InstanceType", &spec.instance_type)
        .set_some("KeyName", spec.key_name.as_ref())
        .set_some(
            format!("IamInstanceProfile.{}", if is_arn { "Arn" } else { "Name" }),
            spec.instance_profile.as_ref(),
        )
        .set_some("UserData", (!data.is_empty()).then(|| BASE64_STANDARD.encode(data)))
        .set("NetworkInterface.1.DeviceIndex", "0")
        .set("NetworkInterface.1.DeleteOnTermination", "true")
        .set("NetworkInterface.1.SubnetId", &spec.subnet_id)
        .set_list("NetworkInterface.1.SecurityGroupId", &spec.security_group_ids)
        .set_some("NetworkInterface.1.AssociatePublicIpAddress", spec.public_ip)
        .set("MetadataOptions.HttpEndpoint", "enabled")
        .set("MetadataOptions.HttpTokens", "required")
        .set("MetadataOptions.HttpPutResponseHopLimit", &spec.metadata_hop_limit.unwrap_or(1))
        // An account may enable this option by default, and the option forbids the slash in machinist's tag
        // keys.
        .set("MetadataOptions.InstanceMetadataTags", "disabled");
    if let Some(spot) = &spec.spot {
        query
            .set("InstanceMarketOptions.MarketType", "spot")
            .set("InstanceMarketOptions.SpotOptions.SpotInstanceType", "one-time")
            .set("InstanceMarketOptions.SpotOptions.InstanceInterruptionBehavior", "terminate")
            .set_some("InstanceMarketOptions.SpotOptions.MaxPrice", spot.max_price.as_ref());
    }
    add_volumes(&mut query, spec, volumes)?;
    add_tags(&mut query, instance, launch, spec)?;
    Ok(query)
}

/// Sets `DeleteOnTermination` on every volume, because an image may specify that its volumes outlive the
/// instance.
fn add_volumes(query: &mut Query, spec: &Ec2MachineSpec, volumes: &[Volume]) -> Result<(), Failure> {
    if spec.root_volume.is_some() && !volumes.iter().any(|volume| volume.is_root) {
        let message =
            format!("rootVolume is set, but the root device of {} is not an EBS volume", spec.image_id);
        return Err(Failure::new(FailureKind::Invalid, message));
    }
    for (index, volume) in (1..).zip(volumes) {
        let key = |field: &str| format!("BlockDeviceMapping.{index}.{field}");
        let RootVolume { size_gib, type_, iops, throughput, encrypted, kms_key_id } =
            spec.root_volume.clone().filter(|_| volume.is_root).unwrap_or_default();
        query
            .set(key("DeviceName"), &volume.device)
            .set(key("Ebs.DeleteOnTermination"), "true")
            .set_some(key("Ebs.VolumeSize"), size_gib.or(volume.size_gib))
            .set_some(key("Ebs.VolumeType"), type_)
            .set_some(key("Ebs.Iops"), iops)
            .set_some(key("Ebs.Throughput"), throughput)
            .set_some(key("Ebs.Encrypted"), encrypted.or(kms_key_id.is_some().then_some(true)))
            .set_some(key("Ebs.KmsKeyId"), kms_key_id);
    }
    Ok(())
}

fn add_tags(
    query: &mut Query,
    instance: &Instance,
    launch: &Launch,
    spec: &Ec2MachineSpec,
) -> Result<(), Failure> {
    let mut tags = TAGS.for_launch(instance, launch, &spec.tags)?;
    tags.entry("Name".into()).or_insert_with(|| instance.name.name.clone());
    for (outer, resource) in (1..).zip(["instance", "volume", "network-interface"]) {
        query.set(format!("TagSpecification.{outer}.ResourceType"), resource);
        for (inner, (key, value)) in (1..).zip(&tags) {
            let tag = format!("TagSpecification.{outer}.Tag.{inner}");
            query.set(format!("{tag}.Key"), key).set(format!("{tag}.Value"), value);
        }
    }
    Ok(())
}
