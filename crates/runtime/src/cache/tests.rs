use k8s_openapi::api::core::v1::Node;
use kube::Client;
use serde_json::json;

use super::*;

/// A synced cache that finds Nodes by provider ID, and never calls a server.
pub(crate) fn cache() -> Arc<Cache<Node, String>> {
    let client = Client::try_from(kube::Config::new("http://127.0.0.1:1".parse().unwrap())).unwrap();
    let id = |node: &Node| node.spec.iter().filter_map(|spec| spec.provider_id.clone()).collect();
    let cache = Cache::indexed(ApiClient::new(&client), id);
    cache.finish_list("", Reservation::default());
    cache
}

pub(crate) fn add(cache: &Cache<Node, String>, name: &str, version: u32, id: &str) {
    cache.apply(Event::Apply(named(name, version, id))).unwrap();
}

pub(crate) fn add_generation(cache: &Cache<Node, String>, name: &str, generation: u32) {
    let mut node = named(name, generation, "a");
    node.meta_mut().generation = Some(generation.into());
    cache.apply(Event::Apply(node)).unwrap();
}

pub(crate) fn delete(cache: &Cache<Node, String>, name: &str) {
    cache.apply(Event::Delete(named(name, u32::MAX, ""))).unwrap();
}

fn named(name: &str, version: u32, id: &str) -> Decoded<Node> {
    let metadata = json!({"name": name, "uid": "u", "resourceVersion": version.to_string()});
    serde_json::from_str(&json!({"metadata": metadata, "spec": {"providerID": id}}).to_string()).unwrap()
}

fn count(cache: &Cache<Node, String>, id: &str) -> usize {
    cache.find(&id.into()).len()
}

/// Records each change as the versions before and after it.
fn record(cache: &Cache<Node, String>) -> Arc<Mutex<Vec<String>>> {
    let seen = Arc::new(Mutex::new(Vec::new()));
    cache.changes.subscribe(&seen, |seen, change| {
        let version = |it: &Option<Decoded<Node>>| it.as_ref().and_then(ResourceExt::resource_version);
        let [before, after] = [&change.before, &change.after].map(|it| version(it).unwrap_or_default());
        seen.lock().push(format!("{before}>{after}"));
    });
    cache.resyncs.subscribe(&seen, |seen, ()| seen.lock().push("resync".into()));
    seen
}

#[tokio::test]
async fn removing_the_last_finalizer_reaches_the_cache_although_the_version_stays() {
    let (cache, mut with_finalizer) = (cache(), named("n", 1, "id"));
    with_finalizer.finalizers_mut().push("ours".into());
    cache.apply(Event::Apply(with_finalizer)).unwrap();
    cache.apply_own_write(named("n", 1, "id")).unwrap();
    assert!(cache.get(&Name::new("", "n")).unwrap().finalizers().is_empty());
}

#[tokio::test]
async fn our_own_write_is_reported_once_and_a_late_watch_event_does_not_undo_it() {
    let cache = cache();
    let seen = record(&cache);
    add(&cache, "n", 8, "old");
    cache.apply_own_write(named("n", 10, "new")).unwrap();
    add(&cache, "n", 9, "old");
    add(&cache, "n", 10, "new");
    assert_eq!(*seen.lock(), [">8", "8>10"]);
    assert_eq!((count(&cache, "old"), count(&cache, "new")), (0, 1));
}

#[tokio::test]
async fn a_late_write_response_does_not_restore_a_deleted_object() {
    let cache = cache();
    add(&cache, "n", 1, "id");
    delete(&cache, "n");
    cache.apply_own_write(named("n", 2, "id")).unwrap();
    assert_eq!((cache.all().count(), count(&cache, "id")), (0, 0));
}

#[tokio::test]
async fn a_relist_is_an_outage_and_reports_the_objects_that_are_gone() {
    let cache = cache();
    add(&cache, "n", 1, "id");
    let seen = record(&cache);
    cache.begin_list();
    cache.add_listed(named("other", 2, "other"));
    assert!(cache.outage().is_some());
    cache.finish_list("", Reservation::default());
    assert_eq!(*seen.lock(), ["1>", "resync"]);
    assert!(cache.outage().is_none());
    assert_eq!((count(&cache, "id"), count(&cache, "other")), (0, 1));
}

#[tokio::test]
async fn an_object_without_a_name_is_ignored() {
    let cache = cache();
    cache.apply(Event::Apply(serde_json::from_str(r#"{"metadata":{}}"#).unwrap())).unwrap();
    assert_eq!(cache.all().count(), 0);
}
