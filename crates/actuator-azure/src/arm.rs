//! Calls to Azure Resource Manager about one resource group, within its rate limits.

use std::sync::Arc;

use http::{
    Method, Request, Response,
    header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, IF_NONE_MATCH},
};
use machinist_actuator::Error;
use machinist_actuator_cloud::{Bucket, Failure, Fault, Web};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use url::Url;

use crate::{
    Azure, Identity,
    identity::Tokens,
    names::{Kind, Place},
    refusal::Refusal,
};

/// Far more than a resource group can fill, in case the pages never end.
const MOST_PAGES: usize = 200;
/// The provider of VMs allows fewer writes than Resource Manager does.
const WRITES_PER_SECOND: f64 = 500.0 / 60.0;

pub(crate) type Answer = Response<Vec<u8>>;

/// The limits of one principal in a subscription.
pub(crate) struct Limits {
    reads: Bucket,
    /// Azure throttles these apart, and for long. That must not hold up the reads that confirm a deletion.
    lists: Bucket,
    writes: Bucket,
    deletes: Bucket,
}

impl Default for Limits {
    fn default() -> Self {
        let [writes, deletes] = [(); 2].map(|()| Bucket::new(200, WRITES_PER_SECOND));
        // Together the two have the 250 reads, and 25 a second, that Resource Manager allows.
        Self { reads: Bucket::new(200, 20.0), lists: Bucket::new(50, 5.0), writes, deletes }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<T> {
    value: Vec<T>,
    next_link: Option<String>,
}

pub(crate) struct Arm {
    pub place: Place,
    endpoint: Url,
    web: Web,
    tokens: Tokens,
    limits: Arc<Limits>,
}

impl Arm {
    pub(crate) fn new(azure: &Azure, place: Place, identity: &Identity) -> Result<Self, Error> {
        Ok(Self {
            endpoint: azure.endpoint.clone(),
            web: azure.web.clone(),
            tokens: Tokens::new(azure, identity)?,
            limits: azure.limits.of(&format!("{} {}", place.subscription, identity.principal())),
            place,
        })
    }

    pub(crate) fn url(&self, path: &str, version: &str) -> Url {
        let mut url = self.endpoint.clone();
        url.set_path(&format!("{}{path}", self.endpoint.path().trim_end_matches('/')));
        url.query_pairs_mut().append_pair("api-version", version);
        url
    }

    /// For the group's resources of a kind, or with `names` for one of them or an action on it.
    pub(crate) fn url_of(&self, kind: Kind, names: &[&str]) -> Url {
        let mut url = self.url(&format!("{}/providers/{}", self.place.id(), kind.path), kind.version);
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.extend(names);
        }
        url
    }

    /// A link from an answer, if our token may go there.
    pub(crate) fn link(&self, text: &str) -> Option<Url> {
        Url::parse(text).ok().filter(|url| url.origin() == self.endpoint.origin())
    }

    /// `action` completes "cannot …".
    pub(crate) async fn get<T: DeserializeOwned>(&self, action: &str, url: &Url) -> Result<T, Refusal> {
        let answer = self.call(action, Method::GET, url, None).await?;
        serde_json::from_slice(answer.body()).map_err(|error| {
            Failure::new(Fault::Unsure, format!("cannot {action}: the answer cannot be read: {error}")).into()
        })
    }

    /// Every page, or nothing.
    pub(crate) async fn list<T: DeserializeOwned>(
        &self,
        action: &str,
        mut url: Url,
    ) -> Result<Vec<T>, Refusal> {
        let (mut all, failure) =
            (Vec::new(), |why| Failure::new(Fault::Busy, format!("cannot {action}: {why}")));
        for _ in 0..MOST_PAGES {
            let page: Page<T> = self.get(action, &url).await?;
            all.extend(page.value);
            let Some(next) = page.next_link.filter(|link| !link.is_empty()) else { return Ok(all) };
            url = self.link(&next).ok_or_else(|| failure("its next page is on another host"))?;
        }
        Err(failure("its pages do not end").into())
    }

    /// A `PUT` only ever creates.
    pub(crate) async fn call(
        &self,
        action: &str,
        method: Method,
        url: &Url,
        body: Option<&Value>,
    ) -> Result<Answer, Refusal> {
        let token = self.tokens.current().await?;
        let Limits { reads, lists, writes, deletes } = &*self.limits;
        let (bucket, turn) = match method {
            Method::GET if is_list(url) => (lists, lists.take(1).await),
            Method::GET => (reads, reads.take(1).await),
            Method::DELETE => (deletes, deletes.take(1).await),
            _ => (writes, writes.take_or_queue().await),
        };
        turn?;

        let body = body.map(Value::to_string).unwrap_or_default();
        let mut request =
            Request::builder().uri(url.as_str()).header(AUTHORIZATION, format!("Bearer {}", token.secret()));
        if method == Method::PUT {
            request = request.header(IF_NONE_MATCH, "*").header(CONTENT_TYPE, "application/json");
        } else if method == Method::POST {
            request = request.header(CONTENT_LENGTH, body.len());
        }
        let failed = |failure: Failure| Failure {
            message: format!("cannot {action}: {}", failure.message),
            ..failure
        };
        let request = (request.method(method).body(body.into()))
            .map_err(|error| failed(Failure::new(Fault::Busy, error.to_string())))?;
        let answer = self.web.send(request).await.map_err(failed)?;
        if answer.status().is_success() {
            return Ok(answer);
        }
        let refusal = Refusal::read(action, &answer);
        refusal.pause().into_iter().for_each(|pause| bucket.pause(pause));
        Err(refusal)
    }
}

/// A resource's path is pairs of a kind and a name. A list's ends in a kind.
fn is_list(url: &Url) -> bool {
    let segments = url.path_segments().into_iter().flatten();
    segments.skip_while(|segment| !segment.eq_ignore_ascii_case("subscriptions")).count() % 2 == 1
}
