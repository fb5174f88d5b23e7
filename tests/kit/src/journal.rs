use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Instant,
};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{Api, Mark, Object, kinds::Kind};

/// When objects reached their marks, as watches told it. It holds the latest object of each name.
#[derive(Clone, Default)]
pub struct Journal(Arc<Mutex<HashMap<(Kind, Mark), Page>>>);

type Entries = BTreeMap<String, Entry>;
type Page = watch::Sender<Entries>;

/// One object's reaching one mark.
#[derive(Clone)]
pub struct Entry {
    /// When the event arrived.
    pub at: Instant,
    /// Whose it was.
    pub uid: String,
}

impl Journal {
    /// Keeps it for one kind, and reports each mark that an object newly reaches. It ends only by failing.
    pub async fn keep(self, api: Api, kind: Kind, mut on_mark: impl FnMut(Mark, &Object)) -> Result<()> {
        api.watch(kind, |object, is_gone| {
            let at = Instant::now();
            for mark in object.marks(is_gone) {
                let note = |page: &mut Entries| {
                    let is_new = page.get(object.name()).is_none_or(|entry| entry.uid != object.uid());
                    if is_new {
                        page.insert(object.name().into(), Entry { at, uid: object.uid().into() });
                    }
                    is_new
                };
                if self.page(kind, mark).send_if_modified(note) {
                    on_mark(mark, object);
                }
            }
        })
        .await
    }

    /// Waits for one object.
    pub async fn until(&self, kind: Kind, name: &str, mark: Mark) -> Result<Entry> {
        let mut page = self.page(kind, mark).subscribe();
        loop {
            if let Some(entry) = page.borrow_and_update().get(name) {
                return Ok(entry.clone());
            }
            page.changed().await?;
        }
    }

    /// Waits until at least `count` objects whose names begin with `prefix` have reached the mark, and names them.
    pub async fn until_some(
        &self,
        kind: Kind,
        mark: Mark,
        prefix: &str,
        count: usize,
    ) -> Result<Vec<String>> {
        let mut page = self.page(kind, mark).subscribe();
        let chosen = |page: &Entries| {
            let names = page.range(prefix.to_owned()..).map(|(name, _)| name);
            names.take_while(|name| name.starts_with(prefix)).cloned().collect::<Vec<_>>()
        };
        Ok(chosen(&*page.wait_for(|page| page.len() >= count && chosen(page).len() >= count).await?))
    }

    fn page(&self, kind: Kind, mark: Mark) -> Page {
        self.0.lock().entry((kind, mark)).or_default().clone()
    }
}
