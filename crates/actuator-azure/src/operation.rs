//! Work that Azure has accepted and not finished. Its URL is lost in a crash, so nothing may depend on having it.

use http::{Method, StatusCode, header::LOCATION};
use machinist_actuator_cloud::Failure;
use serde::Deserialize;
use tokio::time::Instant;
use url::Url;

use crate::{
    arm::{Answer, Arm},
    refusal::{Complaint, retry_after},
};

const STATUS_HEADER: &str = "azure-asyncoperation";

#[derive(Clone)]
pub(crate) struct Operation {
    url: Url,
    /// Otherwise the URL answers 202 for as long as the work lasts.
    has_status: bool,
    due: Instant,
}

pub(crate) enum Progress {
    Running(Operation),
    Succeeded,
    Failed(Failure),
    /// It cannot be followed, which says nothing about the VM.
    Lost,
}

#[derive(Deserialize)]
struct Status {
    status: String,
    error: Option<Complaint>,
}

impl Operation {
    pub(crate) fn begun_by(answer: &Answer, arm: &Arm) -> Option<Self> {
        let link = |header: &str| arm.link(answer.headers().get(header)?.to_str().ok()?);
        let status = link(STATUS_HEADER);
        Some(Self {
            has_status: status.is_some(),
            url: status.or_else(|| link(LOCATION.as_str()))?,
            due: due(answer),
        })
    }

    /// It asks no sooner than Azure has said to.
    pub(crate) async fn follow(self, arm: &Arm) -> Result<Progress, Failure> {
        if Instant::now() < self.due {
            return Ok(Progress::Running(self));
        }
        let answer = match arm.call("follow an operation", Method::GET, &self.url, None).await {
            Ok(answer) => answer,
            Err(refusal) if refusal.status == 429 => return Err(refusal.into()),
            Err(_) => return Ok(Progress::Lost),
        };
        let running = Progress::Running(Self { due: due(&answer), ..self.clone() });
        if !self.has_status {
            return Ok(if answer.status() == StatusCode::ACCEPTED { running } else { Progress::Succeeded });
        }
        let Ok(Status { status, error }) = serde_json::from_slice(answer.body()) else {
            return Ok(Progress::Lost);
        };
        Ok(match status.to_ascii_lowercase().as_str() {
            "succeeded" => Progress::Succeeded,
            "failed" | "canceled" => {
                Progress::Failed(error.unwrap_or(Complaint { code: status, message: None }).setback())
            }
            _ => running,
        })
    }
}

fn due(answer: &Answer) -> Instant {
    Instant::now() + retry_after(answer.headers()).unwrap_or_default()
}
