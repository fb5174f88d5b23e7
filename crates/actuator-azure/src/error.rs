//! Which of Azure's errors can heal, and what each sort of 404 means.

use std::time::Duration;

use http::{HeaderMap, Response, header::RETRY_AFTER};
use machinist_actuator_cloud::{Absence, Failure, Fault};
use serde::Deserialize;

const PASSING: [&str; 7] = [
    "AnotherOperationInProgress",
    "Conflict",
    "ConflictingUserInput",
    "NicReservedForAnotherVm",
    "OperationPreempted",
    "ReferencedResourceNotProvisioned",
    "RetryableError",
];
const SHORTAGES: [&str; 4] = [
    "OverconstrainedAllocationRequest",
    "OverconstrainedZonalAllocationRequest",
    "SkuNotAvailable",
    "SubnetIsFull",
];
/// What a person can mend in the subscription, with no change to the request.
const DENIALS: [&str; 6] = [
    "MissingSubscriptionRegistration",
    "ReadOnlyDisabledSubscription",
    "ResourceGroupBeingDeleted",
    "ResourceGroupNotFound",
    "ScopeLocked",
    "SubscriptionNotFound",
];

/// A failure, with the status and the code that came with it.
pub(crate) struct Refusal {
    pub status: u16,
    code: String,
    failure: Failure,
}

#[derive(Deserialize)]
struct Envelope {
    error: Complaint,
}

/// An error as Azure words it, in an answer or in the state of an operation or a VM.
#[derive(Default, Deserialize)]
pub(crate) struct Complaint {
    pub code: String,
    pub message: Option<String>,
}

impl Refusal {
    pub(crate) fn read(action: &str, answer: &Response<Vec<u8>>) -> Self {
        let (status, retry_after) = (answer.status().as_u16(), retry_after(answer.headers()));
        let complaint = serde_json::from_slice(answer.body()).ok().map(|Envelope { error }| error);
        let fault = match (status, &complaint) {
            (429, _) => Fault::Busy,
            (401 | 403, _) => Fault::Denied,
            // The VM exists, perhaps through a call of ours whose answer was lost.
            (412, _) | (_, None) => Fault::Unsure,
            (408 | 500.., Some(complaint)) => complaint.fault().unwrap_or(Fault::Unsure),
            (_, Some(complaint)) => complaint.fault().unwrap_or(Fault::Invalid),
        };
        let words = complaint
            .as_ref()
            .map_or_else(|| format!("HTTP {status}, with no error of Azure's"), Complaint::words);
        let failure = Failure { fault, message: format!("cannot {action}: {words}"), retry_after };
        Self { status, code: complaint.unwrap_or_default().code, failure }
    }

    /// Any other 404 is the fault of a setting, an identity or a proxy, and says nothing about the resource.
    pub(crate) fn absence(&self) -> Option<Absence> {
        match (self.status, self.code.as_str()) {
            (404, "ResourceNotFound" | "NotFound") => Some(Absence::Unexplained),
            (404, "ResourceGroupNotFound") => Some(Absence::Unplaced),
            _ => None,
        }
    }

    /// The provider of VMs uses the same code when it throttles.
    pub(crate) fn is_prohibition(&self) -> bool {
        self.code == "OperationNotAllowed" && self.status != 429
    }

    /// How long Resource Manager wants no more calls. The network's provider also says 429 of one busy resource.
    pub(crate) fn pause(&self) -> Option<Duration> {
        (self.status == 429 && !self.code.starts_with("Retryable"))
            .then(|| self.failure.retry_after.unwrap_or(Duration::from_secs(1)))
    }
}

impl Complaint {
    /// For work that Azure had accepted.
    pub(crate) fn setback(&self) -> Failure {
        let otherwise = if self.code.contains("Internal") { Fault::Busy } else { Fault::Invalid };
        Failure::new(self.fault().unwrap_or(otherwise), self.words())
    }

    fn words(&self) -> String {
        format!("{}: {}", self.code, self.message.as_deref().unwrap_or_default())
    }

    fn fault(&self) -> Option<Fault> {
        let code = self.code.as_str();
        // The usual code for a quota is `OperationNotAllowed`, which means much else besides.
        let is_quota = self.words().to_ascii_lowercase().contains("quota");
        if PASSING.contains(&code) {
            Some(Fault::Busy)
        } else if is_quota
            || code.ends_with("AllocationFailed")
            || code.ends_with("LimitReached")
            || SHORTAGES.contains(&code)
        {
            Some(Fault::Shortage)
        } else {
            DENIALS.contains(&code).then_some(Fault::Denied)
        }
    }
}

pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let seconds: u64 = headers.get(RETRY_AFTER)?.to_str().ok()?.trim().parse().ok()?;
    Some(Duration::from_secs(seconds).min(Duration::from_hours(1)))
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self { status: 0, code: String::new(), failure }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        refusal.failure
    }
}
