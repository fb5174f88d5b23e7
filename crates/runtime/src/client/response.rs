//! Reads a response, or the events of a watch, within limits on size and silence.

use std::{
    io::{self, Write},
    mem::take,
    sync::LazyLock,
};

use flate2::write::MultiGzDecoder;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use http::{header::CONTENT_ENCODING, response::Parts};
use http_body_util::{BodyExt, Either, Full, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use tokio::time::Instant;
use tower::BoxError;

use super::pool::{GRACE_PERIOD, MAX_SILENCE, Pool};
use crate::{
    error::ClientError,
    json,
    memory::{MIB, MemoryLimit, Reservation},
};

/// The limit for one response or one watch event, after decompression. The API server accepts at most 3 MiB in a
/// request, and JSON can take six bytes for a character. A list that is larger is read again in smaller pages.
const MAX_MIB: usize = 20;
/// A decoded value takes far more memory than its text. The 1.5 MiB that etcd stores hold at most about a million.
const MAX_VALUES: usize = 1_500_000;
/// This much of a response does not count towards the shared limits, so an ordinary response is never refused
/// because of another one.
const UNCOUNTED_BYTES: usize = MIB;

static ALL_CLUSTERS: LazyLock<MemoryLimit> =
    LazyLock::new(|| MemoryLimit::new("the unfinished responses of all clusters", 128));

pub(super) type Body = Either<Full<Bytes>, StreamBody<BoxStream<'static, Result<Frame<Bytes>, BoxError>>>>;

pub(super) enum Content {
    Whole(Bytes),
    /// Each item is one event, with its line break.
    Events(BoxStream<'static, Result<Bytes, BoxError>>),
}

impl Content {
    pub(super) fn into_body(self) -> Body {
        match self {
            Self::Whole(bytes) => Either::Left(Full::new(bytes)),
            Self::Events(events) => Either::Right(StreamBody::new(events.map_ok(Frame::data).boxed())),
        }
    }
}

/// The limits on the responses of one API server.
#[derive(Clone)]
pub(super) struct Limits(MemoryLimit);

impl Limits {
    pub(super) fn new() -> Self {
        Self(MemoryLimit::new("the cluster's unfinished responses", 48))
    }

    pub(super) async fn read_whole(
        &self,
        head: &Parts,
        body: Incoming,
        pool: &Pool,
    ) -> Result<Content, BoxError> {
        let mut buffer = self.buffer();
        if head.headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding == "gzip") {
            let mut decoder = MultiGzDecoder::new(&mut buffer);
            copy(body, &mut decoder, pool).await?;
            decoder.try_finish().map_err(original_error)?;
        } else {
            copy(body, &mut buffer, pool).await?;
        }
        Ok(Content::Whole(buffer.finish()?))
    }

    /// `end` is when the server should end the watch. It may go on for as long as data arrives.
    pub(super) fn read_events(&self, body: Incoming, pool: Pool, end: Instant) -> Content {
        let reader = EventReader { body, pool, end, unread: Bytes::new(), limits: self.clone() };
        let events = stream::try_unfold(reader, |mut reader| async move {
            Ok(reader.next().await?.map(|event| (event, reader)))
        });
        Content::Events(events.boxed())
    }

    fn buffer(&self) -> Buffer {
        Buffer { bytes: Vec::new(), reservations: [self.0.reserve(), ALL_CLUSTERS.reserve()] }
    }
}

async fn copy(mut body: Incoming, to: &mut (impl Write + Send), pool: &Pool) -> Result<(), BoxError> {
    let mut received = 0_usize;
    while let Some(frame) = pool.within(MAX_SILENCE, body.frame()).await? {
        let data = frame?.into_data().unwrap_or_default();
        // Compressed data can be endless although it expands to nothing.
        received = received.saturating_add(data.len());
        check_size(received)?;
        to.write_all(&data).map_err(original_error)?;
    }
    Ok(())
}

fn original_error(error: io::Error) -> BoxError {
    error.downcast::<ClientError>().map_or_else(Into::into, Into::into)
}

struct EventReader {
    body: Incoming,
    pool: Pool,
    end: Instant,
    unread: Bytes,
    limits: Limits,
}

impl EventReader {
    async fn next(&mut self) -> Result<Option<Bytes>, BoxError> {
        let mut event = self.limits.buffer();
        loop {
            if let Some(line_end) = memchr::memchr(b'\n', &self.unread) {
                event.append(&self.unread.split_to(line_end + 1))?;
                return Ok(Some(event.finish()?));
            }
            event.append(&take(&mut self.unread))?;
            let limit = self.end.saturating_duration_since(Instant::now()) + GRACE_PERIOD;
            match self.pool.within(limit, self.body.frame()).await.inspect_err(|_| self.pool.retire())? {
                Some(frame) => self.unread = frame?.into_data().unwrap_or_default(),
                None => return Ok(None),
            }
        }
    }
}

/// One JSON document, while it arrives.
struct Buffer {
    bytes: Vec<u8>,
    reservations: [Reservation; 2],
}

impl Buffer {
    fn append(&mut self, data: &[u8]) -> Result<(), ClientError> {
        let length = self.bytes.len().saturating_add(data.len());
        check_size(length)?;
        let counted = length.saturating_sub(UNCOUNTED_BYTES).min(data.len());
        self.reservations.iter_mut().try_for_each(|reservation| reservation.grow(counted))?;
        self.bytes.extend_from_slice(data);
        Ok(())
    }

    fn finish(self) -> Result<Bytes, ClientError> {
        if self.bytes.len() > MAX_VALUES && json::count_values(&self.bytes) > MAX_VALUES {
            return Err(ClientError::OverLimit(format!("a response has more than {MAX_VALUES} JSON values")));
        }
        Ok(self.bytes.into())
    }
}

impl Write for Buffer {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.append(data).map(|()| data.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn check_size(bytes: usize) -> Result<(), ClientError> {
    if bytes > MAX_MIB * MIB {
        return Err(ClientError::OverLimit(format!("a response is larger than {MAX_MIB} MiB")));
    }
    Ok(())
}
