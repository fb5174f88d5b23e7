//! Azure's long-running operations. The URL of an operation is only kept in memory and is lost in a crash, so
//! correctness must not depend on the URL.

use http::{Method, StatusCode, header::LOCATION};
use machinist_actuator_cloud::Failure;
use serde::Deserialize;
use tokio::time::Instant;
use url::Url;

use crate::{
    arm::{ArmClient, HttpResponse},
    error::{ErrorDetail, retry_after},
};

const STATUS_HEADER: &str = "azure-asyncoperation";

#[derive(Clone)]
pub(crate) struct Operation {
    url: Url,
    /// Whether the URL returns a status document. If not, the URL returns 202 until the operation ends.
    has_status: bool,
    next_poll_at: Instant,
}

pub(crate) enum OperationStatus {
    Running(Operation),
    Succeeded,
    Failed(Failure),
    /// The operation's status cannot be read. This says nothing about the VM.
    Unknown,
}

#[derive(Deserialize)]
struct Status {
    status: String,
    error: Option<ErrorDetail>,
}

impl Operation {
    pub(crate) fn from_response(response: &HttpResponse, arm: &ArmClient) -> Option<Self> {
        let parse_link = |header: &str| arm.parse_link(response.headers().get(header)?.to_str().ok()?);
        let status = parse_link(STATUS_HEADER);
        Some(Self {
            has_status: status.is_some(),
            url: status.or_else(|| parse_link(LOCATION.as_str()))?,
            next_poll_at: next_poll_at(response),
        })
    }

    /// Reads the operation's status, but not before the time that Azure gave in `Retry-After`.
    pub(crate) async fn poll(self, arm: &ArmClient) -> Result<OperationStatus, Failure> {
        if Instant::now() < self.next_poll_at {
            return Ok(OperationStatus::Running(self));
        }
        let response = match arm.call("read the status of an operation", Method::GET, &self.url, None).await {
            Ok(response) => response,
            Err(error) if error.status == 429 => return Err(error.into()),
            Err(_) => return Ok(OperationStatus::Unknown),
        };
        let running =
            OperationStatus::Running(Self { next_poll_at: next_poll_at(&response), ..self.clone() });
        if !self.has_status {
            return Ok(if response.status() == StatusCode::ACCEPTED {
                running
            } else {
                OperationStatus::Succeeded
            });
        }
        let Ok(Status { status, error }) = serde_json::from_slice(response.body()) else {
            return Ok(OperationStatus::Unknown);
        };
        Ok(match status.to_ascii_lowercase().as_str() {
            "succeeded" => OperationStatus::Succeeded,
            "failed" | "canceled" => OperationStatus::Failed(
                error.unwrap_or(ErrorDetail { code: status, message: None }).operation_failure(),
            ),
            _ => running,
        })
    }
}

fn next_poll_at(response: &HttpResponse) -> Instant {
    Instant::now() + retry_after(response.headers()).unwrap_or_default()
}
