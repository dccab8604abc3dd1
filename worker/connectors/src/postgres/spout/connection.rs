//! A replication connection.
//!
//! The client library has no replication mode, but it has the hosts, timeouts and authentication. So it
//! connects through a [`LentStream`], which adds the mode to the startup message, and is taken back when
//! streaming starts.

use std::io;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use postgres_protocol::message::backend::{self, Header};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf, ReadHalf, WriteHalf};
use tokio::task::JoinSet;
use tokio_postgres::config::{Host, SslMode, SslNegotiation};
use tokio_postgres::fallible_iterator::FallibleIterator;
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};
use tokio_postgres::{Client, Config, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::postgres::tls::{ConnectionTask, OptionalTls, OptionalTlsStream, create_rustls};

const REPLICATION_PARAMETER: &[u8] = b"replication\0database\0";
const COPY_BOTH_RESPONSE_TAG: u8 = b'W';
const READ_SIZE: usize = 64 << 10;
/// The server answers each status update, unless it is decoding a large transaction.
const RECEIVE_TIMEOUT: Duration = Duration::from_secs(120);

/// Receives the stream of the latest [`LentStream`] that was dropped.
type ReturnedStream = Arc<Mutex<Option<OptionalTlsStream>>>;

/// A connection that accepts replication commands, and SQL as simple queries.
pub(super) struct ReplicationConnection {
    pub client: Client,
    task: ConnectionTask,
    returned: ReturnedStream,
}

impl ReplicationConnection {
    pub async fn open(mut config: Config, ca_path: Option<PathBuf>) -> Result<Self> {
        ensure!(
            config.get_hosts().iter().all(|host| matches!(host, Host::Tcp(_))),
            "the `postgres` spout needs a TCP address, and not a Unix socket"
        );
        let returned = ReturnedStream::default();
        let lender = StreamLender {
            rustls: create_rustls(ca_path.as_deref())?,
            config: config.clone(),
            host: String::new(),
            returned: returned.clone(),
        };
        config.ssl_mode(SslMode::Require).ssl_negotiation(SslNegotiation::Direct);
        let (client, connection) = config.connect(lender).await?;
        Ok(ReplicationConnection { client, task: JoinSet::from_iter([connection]), returned })
    }

    /// Sends `command`, which must be a `START_REPLICATION`.
    pub async fn start_streaming(mut self, command: &str) -> Result<(MessageReader, StatusWriter)> {
        self.task.shutdown().await;
        let stream = self.returned.lock().take().context("the connection is closed")?;
        let (stream, mut writer) = tokio::io::split(stream);
        let mut request = BytesMut::new();
        frontend::query(command, &mut request)?;
        writer.write_all(&request).await?;
        writer.flush().await?;
        let mut reader = MessageReader { stream, buffer: BytesMut::new() };
        while Header::parse(&reader.buffer)?
            .is_none_or(|header| header.tag() != COPY_BOTH_RESPONSE_TAG)
        {
            // A notice may precede the response.
            if reader.buffer.len() < 5 || reader.parse_frame()?.is_none() {
                reader.fill_buffer().await?;
            }
        }
        Ok((reader, StatusWriter(writer)))
    }
}

pub(super) struct MessageReader {
    stream: ReadHalf<OptionalTlsStream>,
    buffer: BytesMut,
}

impl MessageReader {
    /// Returns the content of the next CopyData message, or `None` if that needs [`Self::fill_buffer`].
    pub fn parse_data(&mut self) -> Result<Option<Bytes>> {
        loop {
            match self.parse_frame()? {
                Some(data) if data.is_empty() => {}
                data => return Ok(data),
            }
        }
    }

    /// Removes one message from the buffer, if that has a complete one. Only CopyData has a content.
    fn parse_frame(&mut self) -> Result<Option<Bytes>> {
        // The library does not parse this message.
        if let Some(header) =
            Header::parse(&self.buffer)?.filter(|header| header.tag() == COPY_BOTH_RESPONSE_TAG)
        {
            let length = header.len() as usize + 1;
            return Ok((self.buffer.len() >= length).then(|| {
                self.buffer.advance(length);
                Bytes::new()
            }));
        }
        match backend::Message::parse(&mut self.buffer)? {
            None => Ok(None),
            Some(backend::Message::CopyData(body)) => Ok(Some(body.into_bytes())),
            Some(backend::Message::NoticeResponse(_) | backend::Message::ParameterStatus(_)) => {
                Ok(Some(Bytes::new()))
            }
            Some(backend::Message::ErrorResponse(body)) => {
                let field = body.fields().find(|field| Ok(field.type_() == b'M'))?;
                bail!(
                    "{}",
                    String::from_utf8_lossy(
                        field.as_ref().map_or(&[][..], |field| field.value_bytes())
                    )
                )
            }
            Some(_) => bail!("the server has ended the replication"),
        }
    }

    pub async fn fill_buffer(&mut self) -> Result<()> {
        self.buffer.reserve(READ_SIZE);
        let read = tokio::time::timeout(RECEIVE_TIMEOUT, self.stream.read_buf(&mut self.buffer));
        let size = read
            .await
            .with_context(|| format!("the server has sent nothing for {RECEIVE_TIMEOUT:?}"))??;
        ensure!(size > 0, "the server has closed the connection");
        Ok(())
    }
}

pub(super) struct StatusWriter(WriteHalf<OptionalTlsStream>);

impl StatusWriter {
    /// Lets the server discard its log before `confirmed_lsn`, unless that is 0, and requests a keepalive.
    pub async fn send_status(&mut self, confirmed_lsn: u64) -> Result<()> {
        /// The microseconds from the Unix epoch to PostgreSQL's, which is the year 2000.
        const EPOCH_OFFSET: i64 = 946_684_800_000_000;
        let mut status = vec![b'r'];
        // The LSNs that are written, flushed and applied.
        (0..3).for_each(|_| status.put_u64(confirmed_lsn));
        status.put_i64(gale_tuple::time::now() - EPOCH_OFFSET);
        status.put_u8(1);
        let mut message = BytesMut::new();
        frontend::CopyData::new(&status[..])?.write(&mut message);
        self.0.write_all(&message).await?;
        Ok(self.0.flush().await?)
    }
}

/// Negotiates TLS as `config` asks, while the library assumes that TLS starts directly.
#[derive(Clone)]
struct StreamLender {
    rustls: MakeRustlsConnect,
    config: Config,
    host: String,
    returned: ReturnedStream,
}

impl MakeTlsConnect<Socket> for StreamLender {
    type Stream = LentStream;
    type TlsConnect = Self;
    type Error = io::Error;

    fn make_tls_connect(&mut self, host: &str) -> io::Result<Self> {
        Ok(StreamLender { host: host.into(), ..self.clone() })
    }
}

impl TlsConnect<Socket> for StreamLender {
    type Stream = LentStream;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<LentStream>>;

    fn connect(mut self, socket: Socket) -> Self::Future {
        let negotiate = async move {
            let rustls = MakeTlsConnect::<Socket>::make_tls_connect(&mut self.rustls, &self.host)
                .map_err(io::Error::other)?;
            let mode = self.config.get_ssl_mode();
            let stream = if mode == SslMode::Disable {
                OptionalTlsStream::Plain { socket, password: Vec::new() }
            } else if self.config.get_ssl_negotiation() == SslNegotiation::Direct {
                OptionalTlsStream::Tls(Box::new(rustls.connect(socket).await?))
            } else {
                let password = self.config.get_password().unwrap_or_default().to_vec();
                OptionalTls { rustls, password }.connect(socket).await?
            };
            if mode == SslMode::Require && !matches!(stream, OptionalTlsStream::Tls(_)) {
                return Err(io::Error::other("the server does not support TLS"));
            }
            Ok(LentStream { stream: Some(stream), startup: None, returned: self.returned })
        };
        negotiate.boxed()
    }
}

struct LentStream {
    stream: Option<OptionalTlsStream>,
    /// The unsent part of the startup message, once the library has written that.
    startup: Option<Bytes>,
    returned: ReturnedStream,
}

impl LentStream {
    fn get_stream(&mut self) -> io::Result<Pin<&mut OptionalTlsStream>> {
        self.stream.as_mut().map(Pin::new).ok_or_else(|| io::ErrorKind::NotConnected.into())
    }
}

impl Drop for LentStream {
    fn drop(&mut self) {
        *self.returned.lock() = self.stream.take();
    }
}

impl TlsStream for LentStream {
    fn channel_binding(&self) -> ChannelBinding {
        self.stream.as_ref().map_or_else(ChannelBinding::none, TlsStream::channel_binding)
    }
}

impl AsyncRead for LentStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.get_stream()?.poll_read(context, buffer)
    }
}

impl AsyncWrite for LentStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        // The first write is the whole startup message: its length, the version, and the parameters.
        if self.startup.is_none()
            && let Some((header, parameters)) = bytes.split_at_checked(8)
        {
            let length = ((bytes.len() + REPLICATION_PARAMETER.len()) as u32).to_be_bytes();
            self.startup =
                Some([&length, &header[4..], REPLICATION_PARAMETER, parameters].concat().into());
            return Poll::Ready(Ok(bytes.len()));
        }
        self.get_stream()?.poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let Some(unsent) = self.startup.clone().filter(|unsent| !unsent.is_empty()) {
            let size = ready!(self.get_stream()?.poll_write(context, &unsent))?;
            self.startup = Some(unsent.slice(size..));
        }
        self.get_stream()?.poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_stream()?.poll_shutdown(context)
    }
}
