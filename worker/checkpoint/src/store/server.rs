//! `gale store`: serves one directory to one topology's workers.

use std::time::Duration;

use anyhow::Result;
use gale_tls::Credentials;
use tokio::net::TcpListener;
use tonic::transport::Server;
use tonic::{Request, Response, Status};

use super::proto::files_server::{Files, FilesServer};
use super::proto::{Content, Created, Deleted, File, Listing, Path};
use super::{ObjectStoreBackend, Store, remove_partial_files};

/// Serves `directory` over gRPC to the clients that present a certificate which `credentials` trusts.
pub async fn serve(
    listener: TcpListener,
    directory: &std::path::Path,
    credentials: Credentials,
) -> Result<()> {
    remove_partial_files(directory);
    let service =
        FilesServer::new(FileService { store: ObjectStoreBackend::open_directory(directory)? });
    Server::builder()
        .http2_keepalive_interval(Some(Duration::from_secs(30)))
        .initial_stream_window_size(4 << 20)
        .initial_connection_window_size(16 << 20)
        .max_frame_size(1 << 20)
        .serve_with_incoming(
            service.max_decoding_message_size(usize::MAX),
            credentials.accept_connections(listener),
        )
        .await?;
    Ok(())
}

struct FileService {
    store: ObjectStoreBackend,
}

fn into_response<T>(result: Result<T>) -> Result<Response<T>, Status> {
    result.map(Response::new).map_err(|error| Status::unavailable(error.to_string()))
}

#[async_trait::async_trait]
impl Files for FileService {
    async fn create(&self, request: Request<File>) -> Result<Response<Created>, Status> {
        let File { path, content } = request.into_inner();
        into_response(self.store.create(&path, content).await.map(|created| Created { created }))
    }

    async fn get(&self, request: Request<Path>) -> Result<Response<Content>, Status> {
        into_response(
            self.store.get(&request.into_inner().path).await.map(|content| Content { content }),
        )
    }

    async fn list(&self, request: Request<Path>) -> Result<Response<Listing>, Status> {
        into_response(
            self.store.list(&request.into_inner().path).await.map(|entries| Listing { entries }),
        )
    }

    async fn delete(&self, request: Request<Path>) -> Result<Response<Deleted>, Status> {
        into_response(self.store.delete(&request.into_inner().path).await.map(|()| Deleted {}))
    }
}
