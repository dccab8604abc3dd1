//! The calls of HBase's Thrift2 service that the sink makes. They block.

use std::collections::BTreeMap;
use std::io::{BufReader, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use gale_topology::spec::HbaseSink;
use thrift::protocol::TType;

use super::wire::{
    self, Protocol, read_reply, write_binary, write_column, write_field, write_struct,
    write_struct_list,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// The gateway itself waits for a region that is moving.
const MUTATION_TIMEOUT: Duration = Duration::from_secs(20);
/// Half of the largest frame that a gateway accepts by default.
const MAX_CALL_BYTES: usize = 1 << 20;
/// A region server warns of a larger batch, and can be configured to reject it.
const MAX_CALL_ROWS: usize = 5000;
const MAX_MESSAGE_BYTES: usize = 500;

/// The Thrift2 service has no error codes, so this exception is recognized by its name in the message.
const NO_SUCH_FAMILY: &str = "NoSuchColumnFamilyException";

/// An exception that the gateway has returned for a call.
#[derive(Debug)]
struct ServerError {
    table: String,
    message: String,
}

impl std::fmt::Display for ServerError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let ServerError { table, message } = self;
        // The gateway drops an exception's class, and a TableNotFoundException has only the table's name.
        if message == table.trim_start_matches("default:") {
            return write!(f, "HBase has no table {table}");
        }
        let message = &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)];
        write!(f, "HBase rejected a call on the table {table}: {message}")
    }
}

impl std::error::Error for ServerError {}

/// The TDeleteType that deletes all versions of a column up to a timestamp.
const DELETE_COLUMNS: i32 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MutationKind {
    Put,
    Delete,
}

pub(super) struct Mutation<'a> {
    pub kind: MutationKind,
    pub row: &'a [u8],
    pub version: i64,
    /// The value of each `family:qualifier`, which is empty in a delete.
    pub cells: BTreeMap<&'a str, &'a [u8]>,
}

impl Mutation<'_> {
    /// An upper bound on the bytes that the protocol adds to a cell or to a row.
    pub const CELL_OVERHEAD: usize = 32;

    fn size(&self) -> usize {
        let cells =
            self.cells.iter().map(|(name, cell)| name.len() + cell.len() + Self::CELL_OVERHEAD);
        self.row.len() + Self::CELL_OVERHEAD + cells.sum::<usize>()
    }

    /// Writes the fields of a TPut or a TDelete.
    fn write_fields(&self, out: Protocol<'_>) -> thrift::Result<()> {
        write_binary(out, 1, self.row)?;
        write_struct_list(out, 2, self.cells.iter(), |out, (name, cell)| {
            write_column(out, name)?;
            match self.kind {
                MutationKind::Put => write_binary(out, 3, cell),
                // The gateway takes a column's timestamp from its TColumn, and not from the TDelete.
                MutationKind::Delete => {
                    write_field(out, 3, TType::I64, |out| out.write_i64(self.version))
                }
            }
        })?;
        write_field(out, 3, TType::I64, |out| out.write_i64(self.version))?;
        match self.kind {
            MutationKind::Put => Ok(()),
            MutationKind::Delete => {
                write_field(out, 4, TType::I32, |out| out.write_i32(DELETE_COLUMNS))
            }
        }
    }
}

impl std::fmt::Display for Mutation<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.row.escape_ascii())?;
        self.cells.iter().try_for_each(|(name, cell)| write!(f, " {name}={}", cell.escape_ascii()))
    }
}

pub(super) struct Gateway {
    address: String,
    table: String,
    settings: HbaseSink,
    connection: Option<BufReader<TcpStream>>,
}

impl Gateway {
    pub fn new(settings: &HbaseSink) -> Result<Self> {
        let url = crate::expand_setting(&settings.url)?;
        let address = url.strip_prefix("thrift://").map(|address| address.trim_end_matches('/'));
        let has_port = |address: &&str| {
            !address.contains('@')
                && address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
        };
        let address =
            address.filter(has_port).context("`url` must have the form thrift://HOST:9090")?.into();
        Ok(Gateway {
            address,
            table: crate::expand_setting(&settings.table)?,
            settings: settings.clone(),
            connection: None,
        })
    }

    /// Moves the connection into a copy of this gateway, for use on another thread.
    pub(super) fn detach_connection(&mut self) -> Self {
        Gateway {
            address: self.address.clone(),
            table: self.table.clone(),
            settings: self.settings.clone(),
            connection: self.connection.take(),
        }
    }

    /// The gateway finds a row's region by `TABLE,ROW,99999999999999`, which must be a row key too.
    pub(super) fn max_row_key(&self) -> usize {
        (i16::MAX as usize).saturating_sub(self.table.len() + 16)
    }

    /// Fails if the table or one of the sink's families is missing.
    pub(super) fn check_table(&mut self) -> Result<()> {
        self.check_columns(&self.settings.columns.keys().cloned().collect::<Vec<_>>())
    }

    /// Returns whether `column` is not in the current spec, and the table lacks its family.
    pub(super) fn is_outdated_column(&mut self, column: &str) -> Result<bool> {
        if self.settings.columns.contains_key(column) {
            return Ok(false);
        }
        let is_missing_family = |error: &ServerError| error.message.contains(NO_SUCH_FAMILY);
        match self.check_columns(&[column.into()]) {
            Err(error) if error.downcast_ref().is_some_and(is_missing_family) => Ok(true),
            result => result.map(|()| false),
        }
    }

    fn check_columns(&mut self, columns: &[String]) -> Result<()> {
        self.call("exists", PROBE_TIMEOUT, |out| {
            write_field(out, 2, TType::Struct, |out| {
                write_struct(out, |out| {
                    write_binary(out, 1, b"gale")?;
                    write_struct_list(out, 2, columns.iter(), |out, name| write_column(out, name))
                })
            })
        })
    }

    pub(super) fn mutate_rows(&mut self, mut mutations: &[Mutation<'_>]) -> Result<()> {
        while let Some(&Mutation { kind, .. }) = mutations.first() {
            let mut size = 0;
            let fitting = mutations.iter().take(MAX_CALL_ROWS).take_while(|mutation| {
                size += mutation.size();
                size <= MAX_CALL_BYTES && mutation.kind == kind
            });
            let chunk;
            (chunk, mutations) = mutations.split_at(fitting.count().max(1));
            let method = match kind {
                MutationKind::Put => "putMultiple",
                MutationKind::Delete => "deleteMultiple",
            };
            self.call(method, MUTATION_TIMEOUT, |out| {
                write_struct_list(out, 2, chunk.iter(), |out, mutation| mutation.write_fields(out))
            })?;
        }
        Ok(())
    }

    /// `write_arguments` writes the arguments that follow the table.
    fn call(
        &mut self,
        method: &str,
        timeout: Duration,
        write_arguments: impl FnOnce(Protocol<'_>) -> thrift::Result<()>,
    ) -> Result<()> {
        let request = wire::encode_request(method, self.settings.compact, |out| {
            write_binary(out, 1, self.table.as_bytes()).and_then(|()| write_arguments(out))
        })?;
        let request = &request[if self.settings.framed { 0 } else { 4 }..];

        // A gateway closes a connection that has been idle for a minute, so a reused connection gets one retry.
        let was_connected = self.connection.is_some();
        let mut server_error = self.send_request(request, timeout);
        if server_error.is_err() && was_connected {
            server_error = self.send_request(request, timeout);
        }
        match server_error.with_context(|| format!("HBase at {}", self.address))? {
            Some(message) => Err(ServerError { table: self.table.clone(), message }.into()),
            None => Ok(()),
        }
    }

    /// Returns the gateway's message, if the call has failed on the server.
    fn send_request(&mut self, request: &[u8], timeout: Duration) -> Result<Option<String>> {
        let mut connection = self.connection.take().map_or_else(|| self.connect(), Ok)?;
        connection.get_ref().set_read_timeout(Some(timeout))?;
        connection.get_ref().set_write_timeout(Some(timeout))?;
        let mut send_and_receive = || {
            connection.get_mut().write_all(request)?;
            if self.settings.framed {
                connection.read_exact(&mut [0; 4])?;
            }
            read_reply(&mut connection, self.settings.compact)
        };
        let server_error = send_and_receive().map_err(|error| anyhow!("no reply ({error:#}); do `framed` and `compact` match the gateway, and is it Thrift2?"))?;
        self.connection = Some(connection);
        Ok(server_error)
    }

    fn connect(&self) -> Result<BufReader<TcpStream>> {
        let mut result = Err(anyhow!("the host name resolves to no address"));
        for address in self.address.to_socket_addrs()? {
            result = result.or_else(|_| Ok(TcpStream::connect_timeout(&address, CONNECT_TIMEOUT)?));
        }
        let stream = result?;
        stream.set_nodelay(true)?;
        Ok(BufReader::new(stream))
    }
}
