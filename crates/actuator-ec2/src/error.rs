//! Which of EC2's errors can heal. The code decides: a lack of capacity has the status of a server's fault.

use http::StatusCode;
use machinist_actuator_cloud::{Failure, Fault};
use serde::Deserialize;

const THROTTLING: [&str; 4] =
    ["RequestLimitExceeded", "RequestResourceCountExceeded", "Throttling", "ThrottlingException"];
const SHORTAGES: [&str; 5] = [
    "MaxSpotInstanceCountExceeded",
    "ReservationCapacityExceeded",
    "ResourceCountExceeded",
    "SpotMaxPriceTooLow",
    "UnfulfillableCapacity",
];
/// What a person can mend in the account, with no change to the request.
const DENIALS: [&str; 15] = [
    "AccessDenied",
    "AuthFailure",
    "Blocked",
    "ExpiredToken",
    "IncorrectState",
    "InvalidAMIID.NotFound",
    "InvalidAMIID.Unavailable",
    "InvalidClientTokenId",
    "InvalidKeyPair.NotFound",
    "OperationNotPermitted",
    "OptInRequired",
    "PendingVerification",
    "RequestExpired",
    "SignatureDoesNotMatch",
    "UnauthorizedOperation",
];

/// A failure, with EC2's code for it if it has one.
pub(crate) struct Refusal {
    code: String,
    failure: Failure,
}

/// EC2 wraps its error in a list, and STS does not.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Envelope {
    errors: Option<Box<Envelope>>,
    #[serde(default)]
    error: Vec<Complaint>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Complaint {
    code: String,
    #[serde(default)]
    message: String,
}

impl Refusal {
    pub(crate) fn read(action: &str, status: StatusCode, body: &str) -> Self {
        let envelope = quick_xml::de::from_str::<Envelope>(body).ok();
        let complaints = envelope.map(|outer| outer.errors.map_or(outer.error, |inner| inner.error));
        let Some(Complaint { code, message }) = complaints.into_iter().flatten().next() else {
            return Failure::new(
                Fault::Unsure,
                format!("{action}: HTTP {status}, from something that is not AWS"),
            )
            .into();
        };
        let advice = if code == "IdempotentParameterMismatch" {
            "; an earlier try had other bootstrap data, so delete the Machine unless that instance appears"
        } else {
            ""
        };
        let failure =
            Failure::new(fault(&code, &message, status), format!("{action}: {code}: {message}{advice}"));
        Self { code, failure }
    }

    pub(crate) fn is_throttling(&self) -> bool {
        THROTTLING.contains(&&*self.code)
    }

    /// Whether one of the instances that the call named could have caused it.
    pub(crate) fn may_be_due_to_one_instance(&self) -> bool {
        !self.code.is_empty() && !self.is_throttling() && self.failure.fault != Fault::Unsure
    }
}

fn fault(code: &str, message: &str, status: StatusCode) -> Fault {
    if THROTTLING.contains(&code) || code == "InvalidInstanceID.NotFound" {
        Fault::Busy
    } else if code.starts_with("Insufficient") || code.ends_with("LimitExceeded") || SHORTAGES.contains(&code)
    {
        Fault::Shortage
    } else if DENIALS.contains(&code)
        || code.starts_with("AuthFailure.")
        || message.contains("Invalid IAM Instance Profile")
    {
        // A profile that was made a moment ago gets the same answer as one that never was.
        Fault::Denied
    } else if status.is_client_error() {
        Fault::Invalid
    } else {
        Fault::Unsure
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self { code: String::new(), failure }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        refusal.failure
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_code_decides_and_the_words_are_kept() {
        for (status, code, message, expected) in [
            (503, "RequestLimitExceeded", "Slow down.", Fault::Busy),
            (500, "InsufficientInstanceCapacity", "None left.", Fault::Shortage),
            (400, "VcpuLimitExceeded", "Over 32.", Fault::Shortage),
            (403, "UnauthorizedOperation", "No.", Fault::Denied),
            (400, "InvalidParameterValue", "Invalid IAM Instance Profile name", Fault::Denied),
            (400, "AuthFailure.ServiceLinkedRoleCreationNotPermitted", "No.", Fault::Denied),
            (400, "InvalidParameterValue", "No such type.", Fault::Invalid),
            (500, "InternalError", "Oh.", Fault::Unsure),
        ] {
            let error = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
            for body in [format!("<Response><Errors>{error}</Errors></Response>"), format!("<R>{error}</R>")]
            {
                let failure = Refusal::read("Act", status.try_into().unwrap(), &body).failure;
                assert_eq!(failure, Failure::new(expected, format!("Act: {code}: {message}")));
            }
        }
        let from_a_proxy = Refusal::read("Act", StatusCode::NOT_FOUND, "<html>secret</html>").failure;
        assert!(from_a_proxy.fault == Fault::Unsure && !from_a_proxy.message.contains("secret"));
    }
}
