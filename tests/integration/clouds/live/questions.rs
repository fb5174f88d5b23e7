//! Asks each question in turn, cleans up after it, and prints one line for it.

use std::{fmt, panic::AssertUnwindSafe};

use futures::{FutureExt, future::LocalBoxFuture};

use super::account::Account;

#[derive(Debug)]
pub enum Answer {
    Yes(String),
    No(String),
}

pub struct Question<'a> {
    text: &'static str,
    /// Whether machinist needs the answer to be yes.
    is_assumed: bool,
    /// An error says why the question is not settled.
    ask: LocalBoxFuture<'a, Result<Answer, String>>,
}

pub fn question<'a>(
    text: &'static str,
    ask: impl Future<Output = Result<Answer, String>> + 'a,
) -> Question<'a> {
    Question { text, is_assumed: true, ask: Box::pin(ask) }
}

impl Question<'_> {
    /// The answer no does not fail the test, because machinist works either way.
    pub fn only_informs(self) -> Self {
        Self { is_assumed: false, ..self }
    }
}

#[derive(Default)]
pub struct Summary {
    pub lines: Vec<String>,
    /// What could not be removed, and why.
    pub leftovers: Vec<String>,
    has_refuted_assumption: bool,
    has_answer: bool,
    /// A check has panicked, or was interrupted.
    is_incomplete: bool,
}

impl Summary {
    pub fn has_passed(&self) -> bool {
        self.has_answer && !self.is_incomplete && !self.has_refuted_assumption && self.leftovers.is_empty()
    }

    fn record(&mut self, question: &str, answer: Result<Answer, String>) {
        let (verdict, detail) = match answer {
            Ok(Answer::Yes(detail)) => ("YES", detail),
            Ok(Answer::No(detail)) => ("NO", detail),
            Err(detail) => ("NOT SETTLED", detail),
        };
        let line = format!("{verdict}: {question} {}", Vec::from_iter(detail.split_whitespace()).join(" "));
        println!("{line}");
        self.lines.push(line);
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|line| writeln!(f, "{line}"))?;
        self.leftovers.iter().try_for_each(|leftover| writeln!(f, "NOT REMOVED: {leftover}"))?;
        if self.leftovers.is_empty() {
            writeln!(f, "Everything that the test created is removed.")
        } else {
            Ok(())
        }
    }
}

/// Once `interruption` ends, this only cleans up.
pub async fn ask_all(account: &Account, questions: Vec<Question<'_>>, interruption: impl Future) -> Summary {
    let (mut summary, interruption) = (Summary::default(), interruption.map(drop).shared());
    for Question { text, is_assumed, ask } in questions {
        let outcome = tokio::select! {
            biased;
            () = interruption.clone() => Err("the test was interrupted"),
            answer = AssertUnwindSafe(ask).catch_unwind() => {
                answer.map_err(|_| "the check panicked; its message is above")
            }
        };
        summary.is_incomplete |= outcome.is_err();
        let answer = outcome.unwrap_or_else(|why| Err(why.into()));
        summary.has_answer |= answer.is_ok();
        summary.has_refuted_assumption |= is_assumed && matches!(answer, Ok(Answer::No(_)));
        summary.record(text, answer);
        summary.leftovers.extend(account.clean_up().await);
    }
    summary
}
