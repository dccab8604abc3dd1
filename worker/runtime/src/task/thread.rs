//! Runs a future that may block outside the shared thread pool.

use anyhow::{Context, Result, anyhow};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

/// Runs `future` on a new thread called `name`. Dropping the returned future cancels `future` at its
/// next await point.
pub(crate) fn spawn_on_thread<T, F>(
    name: String,
    future: F,
) -> Result<impl Future<Output = Result<T>> + use<T, F>>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    let runtime = Handle::current();
    let (mut result_sender, result_receiver) = oneshot::channel();
    let run_future = move || {
        runtime.block_on(async {
            tokio::select! {
                biased;
                () = result_sender.closed() => {}
                result = future => drop(result_sender.send(result)),
            }
        });
    };
    std::thread::Builder::new()
        .name(name.clone())
        .spawn(run_future)
        .with_context(|| format!("cannot start the thread `{name}`"))?;
    Ok(
        async move { result_receiver.await.map_err(|_| anyhow!("the thread `{name}` has panicked"))? },
    )
}
