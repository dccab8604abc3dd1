//! The client of a `gale store` pod.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use bytes::Bytes;
use gale_tls::Credentials;
use tonic::transport::{Channel, Endpoint};
use tonic::{Response, Status};

use super::proto::files_client::FilesClient;
use super::proto::{File, Path};
use super::{Entry, Store};

pub(crate) struct RemoteStore {
    client: FilesClient<Channel>,
}

impl RemoteStore {
    pub fn new(url: &url::Url, credentials: &Credentials) -> Result<Self> {
        let (host, port) =
            url.host_str().zip(url.port()).context("the store's URL needs a host and a port")?;
        let endpoint = Endpoint::from_shared(format!("http://{host}:{port}"))?
            .connect_timeout(Duration::from_secs(2))
            .http2_keep_alive_interval(Duration::from_secs(2))
            .keep_alive_timeout(Duration::from_secs(4))
            .initial_stream_window_size(4 << 20)
            .initial_connection_window_size(16 << 20)
            .max_frame_size(1 << 20);
        let client = FilesClient::new(credentials.create_channel(&endpoint))
            .max_decoding_message_size(usize::MAX);
        Ok(RemoteStore { client })
    }
}

fn convert_response<T>(response: Result<Response<T>, Status>) -> Result<T> {
    response.map(Response::into_inner).map_err(|status| {
        let cause =
            std::iter::successors(std::error::Error::source(&status), |error| error.source())
                .last();
        cause.map_or_else(
            || anyhow!("{}", status.message()),
            |cause| anyhow!("cannot reach the store pod: {cause}"),
        )
    })
}

#[async_trait]
impl Store for RemoteStore {
    async fn create(&self, path: &str, content: Bytes) -> Result<bool> {
        let file = File { path: path.into(), content };
        Ok(convert_response(self.client.clone().create(file).await)?.created)
    }

    async fn get(&self, path: &str) -> Result<Option<Bytes>> {
        Ok(convert_response(self.client.clone().get(Path { path: path.into() }).await)?.content)
    }

    async fn list(&self, directory: &str) -> Result<Vec<Entry>> {
        Ok(convert_response(self.client.clone().list(Path { path: directory.into() }).await)?
            .entries)
    }

    async fn delete(&self, path: &str) -> Result<()> {
        convert_response(self.client.clone().delete(Path { path: path.into() }).await).map(drop)
    }
}
