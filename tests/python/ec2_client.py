"""Asks for the instance in tests/integration/clouds/sdks.rs through Amazon's client, which checks each name."""

import sys

import boto3

url, subnet, group = sys.argv[1:]
ec2 = boto3.client("ec2", "eu-west-1", endpoint_url=url, aws_access_key_id="a", aws_secret_access_key="dummy")

OURS = "machinist.cluster.x-k8s.io/"
TOKEN = "11111111-2222-4333-8444-555555555555"
TAGS = {
    "Name": "m",
    OURS + "cluster": "main",
    OURS + "cluster-uid": "uid",
    OURS + "instance-token": TOKEN,
    OURS + "name": "m",
    OURS + "namespace": "team",
    "odd key": "a&b=c",
}
VOLUME = {
    "DeleteOnTermination": True,
    "VolumeSize": 40,
    "VolumeType": "gp3",
    "Iops": 4000,
    "Throughput": 200,
    "Encrypted": True,
    "KmsKeyId": "alias/aws/ebs",
}
INTERFACE = {
    "DeviceIndex": 0,
    "DeleteOnTermination": True,
    "SubnetId": subnet,
    "Groups": [group],
    "AssociatePublicIpAddress": False,
}
SPOT = {"MaxPrice": "0.05", "SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}

reservation = ec2.run_instances(
    ClientToken="c38a94ccfc64a78deecbe210673a7f8929dc7d995938110364942258994bd478",
    MinCount=1,
    MaxCount=1,
    ImageId="ami-03cf127a",
    InstanceType="m6g.large",
    KeyName="admin",
    IamInstanceProfile={"Name": "workers"},
    UserData="#!/bin/sh é\n",
    NetworkInterfaces=[INTERFACE],
    BlockDeviceMappings=[{"DeviceName": "/dev/sda1", "Ebs": VOLUME}],
    InstanceMarketOptions={"MarketType": "spot", "SpotOptions": SPOT},
    MetadataOptions={
        "HttpEndpoint": "enabled",
        "HttpTokens": "required",
        "HttpPutResponseHopLimit": 2,
        "InstanceMetadataTags": "disabled",
    },
    TagSpecifications=[
        {"ResourceType": resource, "Tags": [{"Key": key, "Value": value} for key, value in TAGS.items()]}
        for resource in ["instance", "volume", "network-interface"]
    ],
)
ec2.describe_instances(Filters=[{"Name": f"tag:{OURS}instance-token", "Values": [TOKEN]}], MaxResults=1000)
ec2.terminate_instances(
    InstanceIds=[reservation["Instances"][0]["InstanceId"]], Force=True, SkipOsShutdown=True
)
