"""Asks for the VM in tests/integration/clouds/sdks.rs through Microsoft's client, and judges the answers."""

import base64
import sys

from azure.core.credentials import AccessToken
from azure.core.exceptions import HttpResponseError
from azure.mgmt.compute.v2021_07_01 import ComputeManagementClient as SkuClient
from azure.mgmt.compute.v2024_07_01 import ComputeManagementClient
from azure.mgmt.compute.v2024_07_01 import models as m

url, authority = sys.argv[1:]
SUBSCRIPTION, GROUP, NAME = "00000000-0000-0000-0000-000000000000", "Workers", "m-11111"
OURS, PART = "machinist.cluster.x-k8s.io_", "m-11111-c38a94ccfc64a78deecb"


class Credential:
    def get_token(self, *_, **__):
        return AccessToken("token-of-python", 2**32)


def refusal(call):
    try:
        call()
    except HttpResponseError as error:
        return error.status_code, error.error.code
    raise AssertionError("the call worked")


def resource(name):
    return m.SubResource(id=f"/subscriptions/s/{name}")


disk = m.OSDisk(
    name=f"{PART}-os",
    create_option=m.DiskCreateOptionTypes.FROM_IMAGE,
    delete_option=m.DiskDeleteOptionTypes.DELETE,
    disk_size_gb=40,
    managed_disk=m.ManagedDiskParameters(
        storage_account_type=m.StorageAccountTypes.PREMIUM_LRS,
        disk_encryption_set=m.DiskEncryptionSetParameters(id=resource("keys").id),
    ),
)
interface = m.VirtualMachineNetworkInterfaceConfiguration(
    name=f"{PART}-nic",
    primary=True,
    delete_option=m.DeleteOptions.DELETE,
    enable_ip_forwarding=True,
    network_security_group=resource("group"),
    ip_configurations=[
        m.VirtualMachineNetworkInterfaceIPConfiguration(
            name="primary", primary=True, subnet=resource("subnet")
        )
    ],
)
key = m.SshPublicKey(path="/home/admin2/.ssh/authorized_keys", key_data="ssh-ed25519 AAAA")
vm = m.VirtualMachine(
    location="westeurope",
    zones=["2"],
    tags={
        OURS + "cluster": "main",
        OURS + "cluster-uid": "uid",
        OURS + "instance-token": "11111111-2222-4333-8444-555555555555",
        OURS + "name": "m",
        OURS + "namespace": "team",
        "odd key": "a&b",
    },
    identity=m.VirtualMachineIdentity(
        type=m.ResourceIdentityType.SYSTEM_ASSIGNED_USER_ASSIGNED,
        user_assigned_identities={resource("identity").id: m.UserAssignedIdentitiesValue()},
    ),
    hardware_profile=m.HardwareProfile(vm_size="Standard_D2ps_v5"),
    storage_profile=m.StorageProfile(
        image_reference=m.ImageReference(community_gallery_image_id="/CommunityGalleries/g/Images/i"),
        os_disk=disk,
    ),
    os_profile=m.OSProfile(
        computer_name=NAME,
        admin_username="admin2",
        custom_data=base64.b64encode("#!/bin/sh é\n".encode()).decode(),
        linux_configuration=m.LinuxConfiguration(
            disable_password_authentication=True, ssh=m.SshConfiguration(public_keys=[key])
        ),
    ),
    network_profile=m.NetworkProfile(
        network_api_version=m.NetworkApiVersion.TWO_THOUSAND_TWENTY11_01,
        network_interface_configurations=[interface],
    ),
    security_profile=m.SecurityProfile(
        security_type=m.SecurityTypes.TRUSTED_LAUNCH,
        uefi_settings=m.UefiSettings(secure_boot_enabled=True, v_tpm_enabled=True),
    ),
    virtual_machine_scale_set=resource("set"),
    priority=m.VirtualMachinePriorityTypes.SPOT,
    eviction_policy=m.VirtualMachineEvictionPolicyTypes.DELETE,
    billing_profile=m.BillingProfile(max_price=0.05),
)

options = {"base_url": url, "connection_verify": authority, "polling_interval": 0.05}
vms = ComputeManagementClient(Credential(), SUBSCRIPTION, **options).virtual_machines


def create(name):
    return vms.begin_create_or_update(GROUP, name, vm, if_none_match="*")


def look():
    return vms.get(GROUP, NAME, expand=m.InstanceViewTypes.INSTANCE_VIEW)


assert refusal(look) == (404, "ResourceNotFound")
assert create(NAME).result().provisioning_state == "Succeeded"
assert refusal(lambda: create(NAME)) == (412, "PreconditionFailed")
found = look()
assert [status.code for status in found.instance_view.statuses] == [
    "ProvisioningState/succeeded",
    "PowerState/running",
]
assert (found.tags, found.zones, found.priority) == (vm.tags, ["2"], "Spot") and found.etag
assert PART in found.network_profile.network_interfaces[0].id
vms.begin_reapply(GROUP, NAME).result()

for poller in [create(f"other{number}") for number in range(5)]:
    poller.result()
assert [len(list(page)) for page in vms.list(GROUP).by_page()] == [4, 2]

vms.begin_delete(GROUP, NAME, force_deletion=True).result()
assert refusal(look) == (404, "ResourceNotFound")
vms.begin_delete(GROUP, NAME).result()
assert refusal(lambda: vms.get("absent", NAME)) == (404, "ResourceGroupNotFound")

skus = SkuClient(Credential(), SUBSCRIPTION, **options).resource_skus.list(filter="location eq 'westeurope'")
sizes = {sku.name: sku.capabilities for sku in skus if sku.resource_type == "virtualMachines"}
assert {it.name: it.value for it in sizes["Standard_D2ps_v5"]}["CpuArchitectureType"] == "Arm64"
