//! Classifies EC2's errors by whether a retry can succeed. The error code decides, not the HTTP status: for
//! example, insufficient capacity has a 5xx status.

use http::StatusCode;
use machinist_actuator_cloud::{Failure, FailureKind};
use serde::Deserialize;

const THROTTLING_CODES: [&str; 4] =
    ["RequestLimitExceeded", "RequestResourceCountExceeded", "Throttling", "ThrottlingException"];
const CAPACITY_CODES: [&str; 5] = [
    "MaxSpotInstanceCountExceeded",
    "ReservationCapacityExceeded",
    "ResourceCountExceeded",
    "SpotMaxPriceTooLow",
    "UnfulfillableCapacity",
];
/// Errors that a user can fix in the account, without a change to the request.
const DENIED_CODES: [&str; 15] = [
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

/// A failed API call, with EC2's error code if there is one.
pub(crate) struct ApiError {
    code: String,
    failure: Failure,
}

/// EC2 wraps its error in a list, and STS does not.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ErrorResponse {
    errors: Option<Box<ErrorResponse>>,
    #[serde(default)]
    error: Vec<ErrorDetail>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ErrorDetail {
    code: String,
    #[serde(default)]
    message: String,
}

impl ApiError {
    pub(crate) fn parse(action: &str, status: StatusCode, body: &str) -> Self {
        let response = quick_xml::de::from_str::<ErrorResponse>(body).ok();
        let details = response.map(|outer| outer.errors.map_or(outer.error, |inner| inner.error));
        let Some(ErrorDetail { code, message }) = details.into_iter().flatten().next() else {
            return Failure::new(
                FailureKind::OutcomeUnknown,
                format!("{action}: HTTP {status}, and the response is not an AWS error"),
            )
            .into();
        };
        let advice = if code == "IdempotentParameterMismatch" {
            "; an earlier attempt used different bootstrap data. If its instance does not appear, \
             delete the Machine"
        } else {
            ""
        };
        let failure =
            Failure::new(classify(&code, &message, status), format!("{action}: {code}: {message}{advice}"));
        Self { code, failure }
    }

    pub(crate) fn is_throttling(&self) -> bool {
        THROTTLING_CODES.contains(&&*self.code)
    }

    /// Whether a single instance in the request could have caused the error.
    pub(crate) fn may_be_due_to_one_instance(&self) -> bool {
        !self.code.is_empty() && !self.is_throttling() && self.failure.kind != FailureKind::OutcomeUnknown
    }
}

fn classify(code: &str, message: &str, status: StatusCode) -> FailureKind {
    if THROTTLING_CODES.contains(&code) || code == "InvalidInstanceID.NotFound" {
        FailureKind::Temporary
    } else if code.starts_with("Insufficient")
        || code.ends_with("LimitExceeded")
        || CAPACITY_CODES.contains(&code)
    {
        FailureKind::OutOfCapacity
    } else if DENIED_CODES.contains(&code)
        || code.starts_with("AuthFailure.")
        || message.contains("Invalid IAM Instance Profile")
    {
        // A newly created instance profile causes the same error as a profile that does not exist.
        FailureKind::Denied
    } else if status.is_client_error() {
        FailureKind::Invalid
    } else {
        FailureKind::OutcomeUnknown
    }
}

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        Self { code: String::new(), failure }
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        error.failure
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classifies_by_error_code_and_keeps_the_message() {
        for (status, code, message, expected) in [
            (503, "RequestLimitExceeded", "Slow down.", FailureKind::Temporary),
            (500, "InsufficientInstanceCapacity", "None left.", FailureKind::OutOfCapacity),
            (400, "VcpuLimitExceeded", "Over 32.", FailureKind::OutOfCapacity),
            (403, "UnauthorizedOperation", "No.", FailureKind::Denied),
            (400, "InvalidParameterValue", "Invalid IAM Instance Profile name", FailureKind::Denied),
            (400, "AuthFailure.ServiceLinkedRoleCreationNotPermitted", "No.", FailureKind::Denied),
            (400, "InvalidParameterValue", "No such type.", FailureKind::Invalid),
            (500, "InternalError", "Oh.", FailureKind::OutcomeUnknown),
        ] {
            let error = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
            for body in [format!("<Response><Errors>{error}</Errors></Response>"), format!("<R>{error}</R>")]
            {
                let failure = ApiError::parse("Act", status.try_into().unwrap(), &body).failure;
                assert_eq!(failure, Failure::new(expected, format!("Act: {code}: {message}")));
            }
        }
        let from_a_proxy = ApiError::parse("Act", StatusCode::NOT_FOUND, "<html>secret</html>").failure;
        assert!(from_a_proxy.kind == FailureKind::OutcomeUnknown && !from_a_proxy.message.contains("secret"));
    }
}
