//! What the API server's answer to an eviction or a migration means.

use descheduler_core::plan::Method;

use crate::api;

/// KubeVirt's webhook refuses with these words when it migrates the VM instead.
const EVACUATING: &str = "Eviction triggered evacuation";
/// The same, when the VM was marked before. This message contains the other.
const ALREADY_EVACUATING: &str = "Evacuation in progress";
/// The 500s that the API server gives before it acts.
const BEFORE_ACTING: [&str; 2] = ["failed calling webhook", "more than one PodDisruptionBudget"];
/// How it says that a webhook never got the request.
const NEVER_REACHED: [&str; 4] = ["connection refused", "no endpoints available", "\" not found", "x509:"];

/// How an attempt to make a move ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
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

impl Answer {
    pub(super) fn to_eviction(method: Method, reply: Result<(), api::Error>) -> Self {
        match reply {
            Ok(()) => Self::Evicted,
            Err(api::Error::Status { code: 429, message }) if message.contains(ALREADY_EVACUATING) => {
                Self::AlreadyMoving
            }
            Err(api::Error::Status { code: 429, message }) if message.contains(EVACUATING) => Self::Migrating,
            // Our precondition held back what KubeVirt's webhook let through.
            Err(api::Error::Status { code: 409, .. }) if method.migrates() => Self::Refused(
                "KubeVirt did not take up the eviction, so the VM was left running; \
                 check its evictionStrategy and that virt-api is up"
                    .to_owned(),
            ),
            // A webhook that was reached may have marked the VM before its answer was lost.
            Err(api::Error::Status { code: 500, message })
                if method.migrates() && !NEVER_REACHED.iter().any(|words| message.contains(words)) =>
            {
                Self::Unknown(message)
            }
            Err(error) => Self::to_failure(error),
        }
    }

    pub(super) fn to_migration(reply: Result<(), api::Error>) -> Self {
        reply.map_or_else(Self::to_failure, |()| Self::Migrating)
    }

    fn to_failure(error: api::Error) -> Self {
        match error {
            api::Error::Status { code: 500, message }
                if BEFORE_ACTING.iter().any(|words| message.contains(words)) =>
            {
                Self::Refused(message)
            }
            api::Error::Status { code: 300..500, message } => Self::Refused(message),
            // A 5xx may come from a proxy or a timeout after the write took effect.
            error => Self::Unknown(error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(method: Method, code: u16, message: &str) -> Answer {
        Answer::to_eviction(method, Err(api::Error::Status { code, message: message.to_owned() }))
    }

    #[test]
    fn only_a_fresh_mark_is_our_evacuation() {
        let denied = |words| {
            answer(Method::Evacuate, 429, &format!("admission webhook \"w\" denied the request: {words}"))
        };
        assert_eq!(denied("Eviction triggered evacuation of VMI \"a/b\""), Answer::Migrating);
        assert_eq!(
            denied("Evacuation in progress: Eviction triggered evacuation of VMI"),
            Answer::AlreadyMoving
        );
        for words in [
            "VMI b is configured with an eviction strategy but is not live-migratable",
            "Eviction request for target Pod",
            "kubevirt failed marking the vmi for eviction",
            "kubevirt failed getting the vmi",
            "cannot evict hotplug pod",
        ] {
            assert!(matches!(denied(words), Answer::Refused(why) if why.ends_with(words)));
        }
    }

    #[test]
    fn a_conflict_on_a_launcher_means_that_the_guard_held() {
        assert!(
            matches!(answer(Method::Evacuate, 409, "UID"), Answer::Refused(why) if why.contains("left running"))
        );
        assert_eq!(answer(Method::Evict, 409, "UID"), Answer::Refused("UID".into()));
    }

    #[test]
    fn what_may_have_happened_is_not_a_refusal() {
        assert_eq!(answer(Method::Evict, 504, "timeout"), Answer::Unknown("timeout".into()));
        let lost = Err(api::Error::NoAnswer("reset".into()));
        assert_eq!(Answer::to_eviction(Method::Evict, lost), Answer::Unknown("reset".into()));
        let late = "failed calling webhook: context deadline exceeded";
        assert_eq!(answer(Method::Evacuate, 500, late), Answer::Unknown(late.into()));
        assert_eq!(answer(Method::Evict, 500, late), Answer::Refused(late.into()));
        let down = "failed calling webhook: connection refused";
        assert_eq!(answer(Method::Evacuate, 500, down), Answer::Refused(down.into()));
        assert_eq!(answer(Method::Evict, 429, "budget"), Answer::Refused("budget".into()));
    }
}
