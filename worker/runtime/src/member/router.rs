//! Routes a message to the mailbox of a local task, or to the link of a remote one.

use anyhow::{Context, Result};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::ids::{ComponentIndex, TaskId, TaskIndex};
use crate::plan::ExecutionPlan;
use crate::proto::{Body, Frame, Payload};
use crate::task::TaskMessage;
use crate::transport::LinkSender;

#[derive(Clone)]
enum Address {
    Local(UnboundedSender<TaskMessage>),
    Remote(LinkSender),
}

pub(crate) struct TaskRouter {
    /// The address of each task, in the order of task ids. The tasks of one chain share a mailbox.
    addresses: Vec<Address>,
    local_mailboxes: Vec<UnboundedSender<TaskMessage>>,
}

/// A task of a chain that runs on this worker.
pub(crate) struct LocalTask {
    /// The first component of the chain.
    pub head: ComponentIndex,
    pub index: TaskIndex,
    pub mailbox: UnboundedReceiver<TaskMessage>,
}

impl TaskRouter {
    /// Creates the router and the local tasks. `links` has an entry for each member, which is `None`
    /// for this worker.
    pub fn new(
        plan: &ExecutionPlan,
        links: &[Option<LinkSender>],
    ) -> Result<(Self, Vec<LocalTask>)> {
        let mut router = TaskRouter { addresses: Vec::new(), local_mailboxes: Vec::new() };
        let mut local_tasks = Vec::new();
        for (index, component) in plan.iter_components() {
            let head = plan.get_chain_head(index);
            for task in plan.iter_tasks(index) {
                let link = plan.find_worker(index, task).and_then(|worker| links.get(worker.0));
                let link = link.with_context(|| {
                    format!("the assignment has no worker for task {task} of `{}`", component.name)
                })?;
                let address = match link {
                    Some(link) => Address::Remote(link.clone()),
                    None if head != index => {
                        let head_id = plan.get_task_id(head, task);
                        router.addresses[(head_id.0 - TaskId::FIRST.0) as usize].clone()
                    }
                    None => {
                        let (sender, mailbox) = unbounded_channel();
                        local_tasks.push(LocalTask { head, index: task, mailbox });
                        router.local_mailboxes.push(sender.clone());
                        Address::Local(sender)
                    }
                };
                router.addresses.push(address);
            }
        }
        Ok((router, local_tasks))
    }

    fn find_address(&self, task: TaskId) -> Option<&Address> {
        self.addresses.get(task.0.checked_sub(TaskId::FIRST.0)? as usize)
    }

    pub fn is_local(&self, task: TaskId) -> bool {
        matches!(self.find_address(task), Some(Address::Local(_)))
    }

    /// Sends a credit to the frame's `sender`, and any other payload to its `receiver`.
    pub fn send_frame(&self, frame: Frame) {
        let is_credit = matches!(frame.payload, Some(Payload::Credit(_)));
        match self.find_address(TaskId(if is_credit { frame.sender } else { frame.receiver })) {
            Some(Address::Local(mailbox)) => drop(mailbox.send(TaskMessage::Frame(frame))),
            Some(Address::Remote(link)) => link.send(Body::Frame(frame)),
            None => {}
        }
    }

    /// Sends `message` to `task`, which must be local.
    pub fn send_locally(&self, task: TaskId, message: TaskMessage) {
        if let Some(Address::Local(mailbox)) = self.find_address(task) {
            let _ = mailbox.send(message);
        }
    }

    /// Sends a message to each local task.
    pub fn broadcast_locally(&self, create_message: impl Fn() -> TaskMessage) {
        for mailbox in &self.local_mailboxes {
            let _ = mailbox.send(create_message());
        }
    }
}
