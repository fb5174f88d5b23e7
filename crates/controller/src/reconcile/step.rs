use std::time::Duration;

/// The outcome of a step that did not fail.
#[must_use]
pub(crate) enum Step<T = ()> {
    Done(T),
    Waiting(Wait),
}

/// What holds a step. Status shows it as it is, so status cannot disagree with behaviour.
#[derive(Debug, PartialEq)]
pub(crate) struct Wait {
    pub reason: &'static str,
    /// Names what is awaited and what would release it.
    pub message: String,
    /// Set only for a wait that time ends. Any other ends on an event.
    pub deadline: Option<Duration>,
}

impl<T> Step<T> {
    pub(crate) fn wait(reason: &'static str, message: impl Into<String>) -> Self {
        Self::Waiting(Wait { reason, message: message.into(), deadline: None })
    }

    pub(crate) fn wait_with_deadline(deadline: Duration, reason: &'static str, message: String) -> Self {
        Self::Waiting(Wait { reason, message, deadline: Some(deadline) })
    }

    pub(crate) fn map<U>(self, change: impl FnOnce(T) -> U) -> Step<U> {
        match self {
            Self::Done(value) => Step::Done(change(value)),
            Self::Waiting(wait) => Step::Waiting(wait),
        }
    }

    /// Adds to the message, if it is a wait.
    pub(crate) fn with_note(mut self, remark: &str) -> Self {
        if let Self::Waiting(wait) = &mut self {
            wait.message = format!("{}; {remark}", wait.message);
        }
        self
    }
}

impl Wait {
    pub(crate) fn with_deadline(self, limit: Duration) -> Self {
        Self { deadline: Some(self.deadline.map_or(limit, |deadline| deadline.min(limit))), ..self }
    }
}

/// Like `?`, for waiting: gives the value of a step that is done, or returns its wait.
macro_rules! proceed {
    ($step:expr) => {
        match $step {
            $crate::reconcile::step::Step::Done(value) => value,
            $crate::reconcile::step::Step::Waiting(wait) => {
                return Ok($crate::reconcile::step::Step::Waiting(wait))
            }
        }
    };
}
pub(crate) use proceed;
