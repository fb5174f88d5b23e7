//! An account on a fake cloud, to test the live test itself.

use std::{
    future::{pending, ready},
    sync::Arc,
    time::Duration,
};

use machinist_actuator::State;
use machinist_actuator_cloud::PollConfig;
use tokio::{sync::Notify, task::JoinSet};

use super::{
    account::{Account, Timing},
    questions::{Answer, Question, Summary, ask_all, question},
};
use crate::{
    clouds::{fake::*, test_each_cloud},
    env::*,
};

pub struct FakeAccount<B> {
    pub account: Account,
    pub backend: Arc<B>,
    pub url: String,
    _server: JoinSet<()>,
}

impl<B: Backend> FakeAccount<B> {
    /// `answer` gets every request, and passes those on to the backend that it does not answer itself.
    pub async fn new<F: Future<Output = Reply> + Send + 'static>(
        answer: impl Fn(Arc<B>, CloudRequest) -> F + Clone + Send + Sync + 'static,
    ) -> Self {
        let namespace = format!("live-test-{}", fastrand::u32(..));
        let backend = Arc::new(B::start(&namespace).await);
        let shared = backend.clone();
        let serve = move |request| futures::FutureExt::map(answer(shared.clone(), request), Some);
        let (url, server) = listen(B::HAS_TLS, serve).await;
        let (interval, settle_window) = (Duration::from_millis(50), Duration::from_millis(500));
        let timing = Timing {
            poll_interval: interval,
            lag: Duration::ZERO,
            settle_window,
            patience: Duration::from_mins(1),
        };
        let (own_url, spec) = (url.clone(), backend.spec());
        let connect = move |notifier| {
            let cloud = B::in_process(&own_url, PollConfig { interval, settle_window }, notifier);
            cloud.connect(&cloud.place(&spec).unwrap(), Some(&dummy_credentials::<B>())).unwrap()
        };
        let account = Account::new(&namespace, backend.spec(), timing, Box::new(connect));
        Self { account, backend, url, _server: server }
    }

    /// Asks the questions. Asserts that each line has its verdict and its words, and that nothing is left.
    pub async fn assert_answers(&self, questions: Vec<Question<'_>>, expected: &[(&str, &str)]) -> Summary {
        let summary = ask_all(&self.account, questions, pending::<()>()).await;
        assert_eq!(summary.lines.len(), expected.len(), "{summary}");
        for (line, (verdict, words)) in summary.lines.iter().zip(expected) {
            assert!(
                line.starts_with(&format!("{verdict}: ")) && line.contains(words),
                "{verdict}, {words}: {line}"
            );
        }
        assert_eq!(self.remaining().await, [""; 0]);
        summary
    }

    async fn remaining(&self) -> Vec<String> {
        let instances = self.backend.instances(Behavior::default()).await.into_iter();
        let instances = instances.filter(|it| it.state != State::Gone).map(|it| it.provider_id);
        instances.chain(self.backend.leftovers()).collect()
    }
}

pub async fn pass_on<B: Backend>(backend: Arc<B>, request: CloudRequest) -> Reply {
    backend.answer(&request, Behavior::default()).await
}

async fn cleans_up_after_a_failure_a_panic_and_an_interruption<B: Backend>() {
    let (fake, ctrl_c) = (FakeAccount::<B>::new(pass_on).await, Notify::new());
    let launch = async |name| drop(fake.account.launch(name, json!({})).await.unwrap());
    let fails = async {
        launch("fails").await;
        Err("it\nfailed".into())
    };
    let panics = async {
        launch("panics").await;
        panic!("this panic is part of the test")
    };
    let is_interrupted = async {
        launch("interrupted").await;
        ctrl_c.notify_one();
        pending().await
    };
    let questions = vec![
        question("A?", fails),
        question("B?", panics),
        question("C?", is_interrupted),
        question("D?", ready(Ok(Answer::Yes("it was asked".into())))),
    ];
    let summary = ask_all(&fake.account, questions, ctrl_c.notified()).await;
    let expected = "NOT SETTLED: A? it failed\n\
                    NOT SETTLED: B? the check panicked; its message is above\n\
                    NOT SETTLED: C? the test was interrupted\n\
                    NOT SETTLED: D? the test was interrupted\n\
                    Everything that the test created is removed.\n";
    assert_eq!(summary.to_string(), expected);
    assert!(!summary.has_passed());
    assert_eq!(
        (fake.backend.instances(Behavior::default()).await.len(), fake.remaining().await),
        (3, vec![])
    );
}

test_each_cloud!(cleans_up_after_a_failure_a_panic_and_an_interruption);

#[tokio::test]
async fn names_an_instance_that_it_cannot_remove() {
    let mut fake = FakeAccount::<Azure>::new(async |backend, request| match Azure::verb(&request) {
        Verb::Remove(_) => Azure::error_reply(CloudError(409, "ScopeLocked", "Remove the lock.")),
        _ => pass_on(backend, request).await,
    })
    .await;
    fake.account.launch("locked", json!({})).await.unwrap();
    fake.account.timing.patience = Duration::from_secs(5);
    let questions = vec![question("A?", ready(Ok(Answer::Yes(String::new()))))];
    let summary = ask_all(&fake.account, questions, pending::<()>()).await;
    let (text, name) = (summary.to_string(), format!("{}/locked", fake.account.namespace));
    assert!(
        !summary.has_passed() && ["NOT REMOVED", &name, "ScopeLocked"].iter().all(|it| text.contains(it)),
        "{text}"
    );
}

#[tokio::test]
async fn runs_the_conformance_suite() {
    let fake = FakeAccount::<Azure>::new(pass_on).await;
    let questions = vec![question("A?", fake.account.passes_conformance_suite())];
    fake.assert_answers(questions, &[("YES", "every check passed")]).await;
}
