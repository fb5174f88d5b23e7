//! A controller that runs in the test's process.

use kube::{Config, config::Kubeconfig};
use machinist_actuator::Notifier;
use machinist_api::{LocalMachine, Name};
use machinist_controller::{Builtin, Settings};
use tokio::runtime::Runtime;

use super::{FakeActuator, TestEnv, in_process_log::InProcessLog};

/// A controller whose `LocalMachine` kind uses a [`FakeActuator`]. Dropping it stops it like `kill -9`.
pub struct InProcessController {
    runtime: Option<Runtime>,
    log: InProcessLog,
}

impl InProcessController {
    pub fn start(env: &TestEnv, cloud: &FakeActuator) -> Self {
        Self::start_with(env, cloud, |_| {})
    }

    pub fn settings(env: &TestEnv, cloud: &FakeActuator) -> Settings {
        let (notifier, notifications) = Notifier::channel();
        cloud.account().notifier = Some(notifier);
        let mut config =
            Config::try_from(Kubeconfig::read_from(env.dir.join("kubeconfig")).unwrap()).unwrap();
        config.proxy_url = None;
        let mut settings = Settings::new(config);
        settings.namespace = Some(env.namespace.clone());
        settings.local_cluster = Some(Name::new(&env.namespace, "main"));
        settings.builtins =
            vec![Builtin::new::<LocalMachine>("cloud").with_actuator(cloud.clone(), notifications)];
        settings
    }

    pub fn start_with(env: &TestEnv, cloud: &FakeActuator, adjust: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Self::settings(env, cloud);
        adjust(&mut settings);
        let log = InProcessLog::open(&env.log_path());
        let thread_log = log.clone();
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .on_thread_start(move || thread_log.attach_thread())
            .enable_all()
            .build()
            .unwrap();
        runtime.spawn(async { machinist_controller::run(settings, std::future::pending()).await.unwrap() });
        Self { runtime: Some(runtime), log }
    }
}

impl Drop for InProcessController {
    fn drop(&mut self) {
        // A killed process logs nothing more, so errors that the shutdown causes must not reach the log.
        self.log.close();
        // A runtime cannot be dropped inside another runtime, and it must have stopped before the next
        // controller starts.
        let runtime = self.runtime.take();
        std::thread::spawn(|| drop(runtime)).join().unwrap();
    }
}

#[tokio::test]
#[should_panic(expected = "the controller panicked")]
async fn a_panic_in_the_in_process_controller_fails_its_test() {
    let (env, _, controller) = TestEnv::with_fake_actuator().await;
    let task = controller.runtime.as_ref().unwrap().spawn(async { panic!("a deliberate panic") });
    assert!(task.await.is_err());
    drop((controller, env));
}

#[tokio::test]
#[should_panic(expected = "the chart's role lacks a permission")]
async fn an_rbac_error_that_the_in_process_controller_logs_fails_its_test() {
    let (env, _, controller) = TestEnv::with_fake_actuator().await;
    let log_error = async { tracing::warn!("User system:serviceaccount:a:b cannot list nodes") };
    controller.runtime.as_ref().unwrap().spawn(log_error).await.unwrap();
    drop((controller, env));
}
