//! Opens a connection, with TLS as `sslmode` asks.
//!
//! With `prefer`, the client library continues without TLS if the server declines it, and then sends the
//! password in clear if the server asks for that. It has no option against this. So for `prefer` it is told
//! that TLS starts directly, and [`OptionalTls`] negotiates it instead, and guards a connection without it.

use std::io;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::task::{Context, Poll};

use anyhow::Result;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::task::JoinSet;
use tokio_postgres::config::{Host, SslMode, SslNegotiation};
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};
use tokio_postgres::{Client, Config, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::url::CA_PARAMETER;

/// The protocol's SSLRequest message: its length, and the code 1234.5679.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

pub(super) type ConnectionTask = JoinSet<Result<(), tokio_postgres::Error>>;
type RustlsConnect = <MakeRustlsConnect as MakeTlsConnect<Socket>>::TlsConnect;
type RustlsStream = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream;

/// Trusts only the authorities in `ca_path`, or else those of the system. The file is read for each
/// connection, so that a renewed one needs no restart.
pub(super) fn create_rustls(ca_path: Option<&Path>) -> Result<MakeRustlsConnect> {
    Ok(MakeRustlsConnect::new(crate::tls::create_client_config(CA_PARAMETER, ca_path)?))
}

pub(super) async fn open_connection(
    mut config: Config,
    ca_path: Option<PathBuf>,
) -> Result<(Client, ConnectionTask)> {
    let rustls = create_rustls(ca_path.as_deref())?;
    let is_tls_optional = config.get_ssl_mode() == SslMode::Prefer
        && config.get_ssl_negotiation() == SslNegotiation::Postgres
        && config.get_hosts().iter().any(|host| matches!(host, Host::Tcp(_)));
    if is_tls_optional {
        let password = config.get_password().unwrap_or_default().to_vec();
        config.ssl_mode(SslMode::Require).ssl_negotiation(SslNegotiation::Direct);
        let (client, connection) = config.connect(OptionalTls { rustls, password }).await?;
        Ok((client, JoinSet::from_iter([connection])))
    } else {
        let (client, connection) = config.connect(rustls).await?;
        Ok((client, JoinSet::from_iter([connection])))
    }
}

/// Starts TLS with `rustls` if the server offers it.
pub(super) struct OptionalTls<T> {
    pub rustls: T,
    pub password: Vec<u8>,
}

impl MakeTlsConnect<Socket> for OptionalTls<MakeRustlsConnect> {
    type Stream = OptionalTlsStream;
    type TlsConnect = OptionalTls<RustlsConnect>;
    type Error = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Error;

    fn make_tls_connect(&mut self, host: &str) -> Result<Self::TlsConnect, Self::Error> {
        let rustls = MakeTlsConnect::<Socket>::make_tls_connect(&mut self.rustls, host)?;
        Ok(OptionalTls { rustls, password: self.password.clone() })
    }
}

impl<T> TlsConnect<Socket> for OptionalTls<T>
where
    T: TlsConnect<Socket, Stream = RustlsStream, Error = io::Error, Future: Send> + Send + 'static,
{
    type Stream = OptionalTlsStream;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<OptionalTlsStream>>;

    fn connect(self, mut socket: Socket) -> Self::Future {
        let negotiate = async move {
            socket.write_all(&SSL_REQUEST).await?;
            Ok(match socket.read_u8().await? {
                b'S' => OptionalTlsStream::Tls(Box::new(self.rustls.connect(socket).await?)),
                _ => OptionalTlsStream::Plain { socket, password: self.password },
            })
        };
        negotiate.boxed()
    }
}

pub(super) enum OptionalTlsStream {
    Tls(Box<RustlsStream>),
    /// A write of `password` in clear fails. SCRAM and MD5 send only a proof of it.
    Plain {
        socket: Socket,
        password: Vec<u8>,
    },
}

trait Transport: AsyncRead + AsyncWrite {}
impl<T: AsyncRead + AsyncWrite> Transport for T {}

impl OptionalTlsStream {
    fn get_transport(self: Pin<&mut Self>) -> Pin<&mut (dyn Transport + Unpin)> {
        match self.get_mut() {
            OptionalTlsStream::Tls(stream) => Pin::new(stream),
            OptionalTlsStream::Plain { socket, .. } => Pin::new(socket),
        }
    }
}

/// Returns whether `bytes` are a PasswordMessage with `password`. The client flushes each message of the
/// authentication, so one write has exactly that message.
fn is_cleartext_password(bytes: &[u8], password: &[u8]) -> bool {
    matches!(bytes, [b'p', _, _, _, _, content @ .., 0] if content == password)
}

impl TlsStream for OptionalTlsStream {
    fn channel_binding(&self) -> ChannelBinding {
        match self {
            OptionalTlsStream::Tls(stream) => stream.channel_binding(),
            OptionalTlsStream::Plain { .. } => ChannelBinding::none(),
        }
    }
}

impl AsyncRead for OptionalTlsStream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.get_transport().poll_read(context, buffer)
    }
}

impl AsyncWrite for OptionalTlsStream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if matches!(&*self, OptionalTlsStream::Plain { password, .. } if is_cleartext_password(bytes, password))
        {
            return Poll::Ready(Err(io::Error::other(
                "the server has no TLS and asks for the password in clear; enable TLS or SCRAM there, or add ?sslmode=disable to the URL",
            )));
        }
        self.get_transport().poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_transport().poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_transport().poll_shutdown(context)
    }
}
