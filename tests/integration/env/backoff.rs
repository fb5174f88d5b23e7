//! For tests of a deadline that must be kept while an object is in back-off.

use super::*;

/// After this many failures, the back-off is at least a minute.
const FAILURES: usize = 11;

/// Asserts that `steps` finish too soon for a retry after a minute's back-off to have driven them.
pub async fn before_backoff_ends<T>(steps: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(40), steps).await.expect("it waits for the back-off to end")
}

impl TestEnv {
    /// Keeps changing an object whose reconcile fails. Each change causes another failure at once.
    pub async fn raise_backoff_to_a_minute(&self, kind: Kind, name: &str) {
        eventually("the back-off to grow", async || {
            self.annotate(kind, name, "example.com/change", Some(&now().to_string())).await;
            let object = format!("kind={} object={}/{name}}}", kind.kind, self.namespace);
            let is_failure = |line: &&str| line.contains(&object) && line.contains("reconcile failed");
            let failures = self.log().lines().filter(is_failure).count();
            if failures >= FAILURES { Ok(()) } else { Err(format!("{failures} failures")) }
        })
        .await;
    }
}
