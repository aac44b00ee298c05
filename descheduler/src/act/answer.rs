//! What the API server's answer to an eviction or a migration means.

use descheduler_core::executor::{Answer, Attempt, Fault};
use descheduler_core::plan::Method;
use jiff::{SignedDuration, Timestamp};

use crate::api;

/// KubeVirt's webhook refuses with these words when it migrates the VM instead.
const EVACUATING: &str = "Eviction triggered evacuation";
/// The same, when the VM was marked before. This message contains the other.
const ALREADY_EVACUATING: &str = "Evacuation in progress";
const WEBHOOK_FAILED: &str = "failed calling webhook";
/// The 500s that the API server gives before it acts.
const BEFORE_ACTING: [&str; 2] = [WEBHOOK_FAILED, "more than one PodDisruptionBudget"];
/// How it says that a webhook never got the request.
const NEVER_REACHED: [&str; 4] = ["connection refused", "no endpoints available", "\" not found", "x509:"];
/// How it says that a webhook kept it waiting.
const TIMED_OUT: [&str; 4] = ["deadline exceeded", "Client.Timeout", "i/o timeout", "handshake timeout"];
/// The 429s that are about one pod, though they may come with a `Retry-After` too.
const DENIED: [&str; 2] = ["disruption budget", "denied the request"];

/// What became of a request by `method`. An error is a failure that says nothing about this move.
pub fn interpret(method: Method, sent: Timestamp, reply: Result<(), api::Error>) -> Result<Attempt, Fault> {
    let (answer, fault) = match reply {
        Ok(()) if method == Method::Migrate => (Answer::Migrating, None),
        Ok(()) => (Answer::Evicted, None),
        Err(api::Error::Unreachable(why)) => {
            return Err(Fault::Unavailable(format!("cannot reach the API server: {why}")));
        }
        Err(api::Error::NoAnswer(why)) => (Answer::Unknown(why), None),
        Err(api::Error::Status { code: 401, .. }) => {
            return Err(Fault::Unavailable("the API server rejects our token".to_owned()));
        }
        Err(api::Error::Status { code: 429, message }) if message.contains("Too many requests") => {
            return Err(Fault::Overloaded { retry_after: SignedDuration::ZERO });
        }
        Err(api::Error::Busy { code: 429, message, retry_after }) if !says(&message, &DENIED) => {
            return Err(Fault::Overloaded { retry_after });
        }
        Err(api::Error::Busy { code: 500.., message, retry_after }) => {
            (Answer::Unknown(message), Some(Fault::Overloaded { retry_after }))
        }
        Err(api::Error::Status { code, message } | api::Error::Busy { code, message, .. }) => {
            let timed_out = message.contains(WEBHOOK_FAILED) && says(&message, &TIMED_OUT);
            let fault = timed_out.then(|| Fault::WebhookTimeout(message.clone()));
            (meaning(method, code, message), fault)
        }
    };
    // Not only KubeVirt may take an eviction into the background.
    let method = if answer == Answer::Migrating && !method.migrates() { Method::Evacuate } else { method };
    Ok(Attempt { fault, ..Attempt::new(answer, method, sent) })
}

fn meaning(method: Method, code: u16, message: String) -> Answer {
    let evacuates = method == Method::Evacuate;
    match code {
        429 if message.contains(ALREADY_EVACUATING) => Answer::AlreadyMoving,
        429 if message.contains(EVACUATING) => Answer::Migrating,
        // Our precondition held back what KubeVirt's webhook let through.
        409 if evacuates => Answer::Refused(
            "KubeVirt did not take up the eviction, so the VM was left running; \
             check its evictionStrategy and that virt-api is up"
                .to_owned(),
        ),
        // A webhook that was reached may have marked the VM before its answer was lost.
        500 if evacuates && !says(&message, &NEVER_REACHED) => Answer::Unknown(message),
        500 if says(&message, &BEFORE_ACTING) => Answer::Refused(message),
        300..500 => Answer::Refused(message),
        // A 5xx may come from a proxy or a timeout after the write took effect.
        _ => Answer::Unknown(message),
    }
}

fn says(message: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|words| message.contains(words))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn attempt(method: Method, error: api::Error) -> Result<Attempt, Fault> {
        interpret(method, Timestamp::UNIX_EPOCH, Err(error))
    }

    fn status(code: u16, message: &str) -> api::Error {
        api::Error::Status { code, message: message.to_owned() }
    }

    fn answer(method: Method, code: u16, message: &str) -> Answer {
        attempt(method, status(code, message)).unwrap().answer
    }

    #[test]
    fn an_overloaded_server_is_told_from_a_budget_that_is_spent() {
        let retry_after = SignedDuration::from_secs(10);
        let busy = |code, message: &str| {
            attempt(Method::Evict, api::Error::Busy { code, message: message.into(), retry_after })
        };
        assert_eq!(busy(429, "Too many requests"), Err(Fault::Overloaded { retry_after }));
        assert_eq!(busy(503, "stopping").unwrap().fault, Some(Fault::Overloaded { retry_after }));
        let refused = busy(429, "Cannot evict pod as it would violate the pod's disruption budget.").unwrap();
        assert!(matches!(refused, Attempt { answer: Answer::Refused(_), fault: None, .. }));
    }

    #[test]
    fn only_a_webhook_that_keeps_us_waiting_is_a_fault() {
        let fault = |end| {
            let message = format!(r#"failed calling webhook "w": Post "https://w/?timeout=10s": {end}"#);
            attempt(Method::Evict, status(500, &message)).unwrap().fault
        };
        assert!(matches!(fault("context deadline exceeded"), Some(Fault::WebhookTimeout(_))));
        assert_eq!(fault("connection refused"), None);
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
        let lost = attempt(Method::Evict, api::Error::NoAnswer("reset".into()));
        assert_eq!(lost.unwrap().answer, Answer::Unknown("reset".into()));
        let late = "failed calling webhook: context deadline exceeded";
        assert_eq!(answer(Method::Evacuate, 500, late), Answer::Unknown(late.into()));
        assert_eq!(answer(Method::Evict, 500, late), Answer::Refused(late.into()));
        let down = "failed calling webhook: connection refused";
        assert_eq!(answer(Method::Evacuate, 500, down), Answer::Refused(down.into()));
        assert_eq!(answer(Method::Evict, 429, "budget"), Answer::Refused("budget".into()));
    }
}
