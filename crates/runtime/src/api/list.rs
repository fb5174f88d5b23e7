//! Reads a list in pages, whose size adapts to the objects and to the speed of the connection.

use std::{
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use kube::api::{ListMeta, ListParams};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::{ApiClient, Decoded, KubeObject};
use crate::{error::ClientError, memory::MIB};

/// A list ends with an error beyond either limit. Kubernetes supports 150,000 Pods.
const MAX_OBJECTS: usize = 1_000_000;
const MAX_PAGES: usize = 20_000;

/// How much of each object to ask for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Detail {
    Whole,
    Metadata,
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: ListMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

impl<K: KubeObject> ApiClient<K> {
    /// Calls `each` with the JSON of every object. Returns the resource version of the list. `params.limit` is the
    /// largest page size.
    pub(crate) async fn for_each(
        &self,
        namespace: &str,
        mut params: ListParams,
        detail: Detail,
        each: &mut (dyn FnMut(&str) -> kube::Result<()> + Send),
    ) -> kube::Result<String> {
        let (largest, mut count) = (params.limit.unwrap_or(u32::MAX), 0);
        for _ in 0..MAX_PAGES {
            let (size, began) = (self.page_size.0.load(Relaxed).min(largest), Instant::now());
            params.limit = Some(size);
            let text = self.read_page(namespace, &params, detail).await;
            self.page_size.adapt(size, began.elapsed(), &text);
            let text = match text {
                Err(error) if size > 1 && ClientError::is_over_limit(&error) => continue,
                text => text?,
            };
            let Page { metadata, items } = serde_json::from_str(&text).map_err(kube::Error::SerdeError)?;
            count += items.as_ref().map_or(0, Vec::len);
            if count > MAX_OBJECTS {
                return Err(
                    ClientError::OverLimit(format!("a list has more than {MAX_OBJECTS} objects")).into()
                );
            }
            items.into_iter().flatten().try_for_each(|item| each(item.get()))?;
            params.continue_token = metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(metadata.resource_version.unwrap_or_default());
            }
        }
        Err(ClientError::OverLimit(format!("a list has more than {MAX_PAGES} pages")).into())
    }

    /// Like [`for_each`](Self::for_each), with decoded objects.
    pub(crate) async fn for_each_decoded(
        &self,
        namespace: &str,
        params: ListParams,
        mut each: impl FnMut(Decoded<K>) -> Result<(), ClientError> + Send,
    ) -> kube::Result<String> {
        let mut decode = |json: &str| Ok(each(Decoded::from_json(json).map_err(kube::Error::SerdeError)?)?);
        self.for_each(namespace, params, Detail::Whole, &mut decode).await
    }

    /// The newest resource version that the API server has. This costs a list of one object.
    pub async fn current_version(&self, namespace: &str, selectors: ListParams) -> kube::Result<String> {
        let text = self.read_page(namespace, &selectors.limit(1), Detail::Metadata).await?;
        let page: Page = serde_json::from_str(&text).map_err(kube::Error::SerdeError)?;
        Ok(page.metadata.resource_version.unwrap_or_default())
    }

    async fn read_page(&self, namespace: &str, params: &ListParams, detail: Detail) -> kube::Result<String> {
        let request = self.request(namespace);
        let request =
            if detail == Detail::Whole { request.list(params) } else { request.list_metadata(params) };
        self.client.request_text(request.map_err(kube::Error::BuildRequest)?).await
    }
}

/// The number of objects to ask for in the next page.
pub(super) struct PageSize(AtomicU32);

impl Default for PageSize {
    fn default() -> Self {
        Self(AtomicU32::new(Self::LARGEST))
    }
}

impl PageSize {
    const LARGEST: u32 = 500;
    /// A slow connection makes a page no smaller than this, because the API server compresses only large responses.
    const SMALLEST_WHEN_SLOW: u32 = 25;

    /// The API server cuts a response off after a minute, so a page should take far less than that.
    fn adapt(&self, size: u32, took: Duration, page: &kube::Result<String>) {
        let smaller = (size / 4).max(Self::SMALLEST_WHEN_SLOW).min(size);
        let next = match (page, took.as_secs()) {
            (Err(error), _) if ClientError::is_over_limit(error) => (size / 8).max(1),
            (Err(_), 10..) | (Ok(_), 20..) => smaller,
            (Ok(text), ..5) if text.len() < 4 * MIB => (size * 4).min(Self::LARGEST),
            _ => size,
        };
        self.0.store(next, Relaxed);
    }
}
