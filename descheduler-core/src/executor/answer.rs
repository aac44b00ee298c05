//! What a driver tells the executor about its requests.

use std::fmt;

use jiff::{SignedDuration, Timestamp};

use crate::{model::Name, plan::Method};

/// How an attempt to make a move ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The pod is on its way out.
    Evicted,
    /// A live migration was set off.
    Migrating,
    /// Somebody else had set it moving already.
    AlreadyMoving,
    /// No clear answer came. It may have happened, so it counts as if it had.
    Unknown(String),
    /// Nothing happened.
    Refused(String),
}

/// A move that was sent.
#[derive(Clone, Debug, PartialEq)]
pub struct Attempt {
    pub answer: Answer,
    /// How it was really made.
    pub method: Method,
    pub sent: Timestamp,
    /// The VirtualMachineInstanceMigration that we created for it.
    pub migration: Option<Name>,
    /// Whether an evict plugin answered, and not the API server.
    pub by_plugin: bool,
    /// What the answer also says about the moves after this one.
    pub fault: Option<Fault>,
}

impl Attempt {
    pub fn new(answer: Answer, method: Method, sent: Timestamp) -> Self {
        Self { answer, method, sent, migration: None, by_plugin: false, fault: None }
    }

    /// Whether we set the workload moving, or may have.
    pub fn is_ours(&self) -> bool {
        matches!(self.answer, Answer::Evicted | Answer::Migrating | Answer::Unknown(_))
    }

    /// Whether the API server itself said that the pod is being deleted.
    pub fn deleted_the_pod(&self) -> bool {
        self.answer == Answer::Evicted && !self.by_plugin
    }
}

/// A failure that is not about one move, and that the next would meet too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The API server cannot be used, or our view of the cluster is too old.
    Unavailable(String),
    Overloaded {
        retry_after: SignedDuration,
    },
    /// With the API server's message, which names the webhook.
    WebhookTimeout(String),
    /// We no longer know what we are doing to the cluster.
    UnclearAnswers,
    Churn,
}

impl Fault {
    /// Whether it cost a move, which taking the cycle up again does not get back.
    pub(super) fn cost_a_move(&self) -> bool {
        matches!(self, Self::WebhookTimeout(_) | Self::UnclearAnswers)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unavailable(why) => f.write_str(why),
            Self::Overloaded { .. } => f.write_str("the API server is overloaded"),
            Self::WebhookTimeout(message) => write!(f, "an admission webhook timed out: {message}"),
            Self::UnclearAnswers => f.write_str("the API server keeps giving no clear answer"),
            Self::Churn => f.write_str("the cluster changes faster than a move can be sent"),
        }
    }
}
