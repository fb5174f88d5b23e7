//! The fields of a Namespace that a drain uses.

use k8s_openapi::api::core::v1 as core;
use kube::{Resource, api::ObjectMeta};
use machinist_runtime::meta::without_annotations;
use serde::{Deserialize, Serialize};

use super::Watched;

#[derive(Clone, Debug, Deserialize, Resource, Serialize)]
#[resource(inherit = core::Namespace)]
pub(crate) struct Namespace {
    #[serde(deserialize_with = "without_annotations")]
    metadata: ObjectMeta,
}

impl Watched for Namespace {}
