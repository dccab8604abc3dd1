//! Typed message channels over a socket. Each message is one line of JSON.

use std::future::ready;
use std::pin::Pin;

use anyhow::Result;
use futures::stream::BoxStream;
use futures::{Sink, SinkExt, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::{FramedRead, FramedWrite, LinesCodec};

/// The sending half of a channel.
pub type Sender<T> = Pin<Box<dyn Sink<T, Error = anyhow::Error> + Send>>;

/// The receiving half of a channel. The stream ends when the peer closes the socket.
pub type Receiver<T> = BoxStream<'static, Result<T>>;

/// Creates a channel on `socket`, which is closed when both halves have been dropped.
pub fn create_channel<Outgoing, Incoming>(
    socket: impl AsyncRead + AsyncWrite + Send + 'static,
) -> (Sender<Outgoing>, Receiver<Incoming>)
where
    Outgoing: Serialize + Send + 'static,
    Incoming: DeserializeOwned,
{
    let (reader, writer) = tokio::io::split(socket);
    let sender = FramedWrite::new(writer, LinesCodec::new()).with(|message: Outgoing| {
        ready(serde_json::to_string(&message).map_err(anyhow::Error::from))
    });
    let receiver =
        FramedRead::new(reader, LinesCodec::new()).map(|line| Ok(serde_json::from_str(&line?)?));
    (Box::pin(sender), receiver.boxed())
}
