//! Asks the API server whether a scraper's token may `get` the path `/metrics`, and remembers the answer.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use k8s_openapi::api::authorization::v1::{
    NonResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::api::PostParams;
use kube::{Api, Client};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::time::timeout;
use tracing::{info, warn};

use crate::client::describe;

/// Well within a scrape's usual timeout, so that the open series still arrive while the API server hangs.
const REVIEW_TIMEOUT: Duration = Duration::from_secs(3);
const ALLOWED_FOR: Duration = Duration::from_secs(60);
const DENIED_FOR: Duration = Duration::from_secs(10);
const MAX_VERDICTS: usize = 1024;
/// Anyone can make up tokens, and each would cost the API server a request.
const MAX_STRANGERS_PER_SECOND: u32 = 5;
const MAX_TOKEN_BYTES: usize = 16 << 10;

/// Tokens themselves are not kept.
type Fingerprint = [u8; 32];

pub struct Scrapers {
    client: Client,
    verdicts: Mutex<Verdicts>,
}

impl Scrapers {
    pub fn new(client: Client) -> Self {
        Self { client, verdicts: Mutex::new(Verdicts::new(Instant::now())) }
    }

    /// Says no when it cannot tell.
    pub(crate) async fn allows(&self, token: &str) -> bool {
        if token.is_empty() || token.len() > MAX_TOKEN_BYTES {
            return false;
        }
        let fingerprint = Sha256::digest(token).into();
        if let Some(is_allowed) = self.verdicts.lock().recall(&fingerprint, Instant::now()) {
            return is_allowed;
        }
        let answer = match timeout(REVIEW_TIMEOUT, self.review(token)).await {
            Ok(answer) => answer.map_err(|error| describe(&error)),
            Err(_) => Err("no answer in time".to_owned()),
        };
        let is_allowed = answer.unwrap_or_else(|err| {
            warn!(err, "Cannot check a scraper's login, so it gets no series that name workloads");
            false
        });
        self.verdicts.lock().remember(fingerprint, is_allowed, Instant::now());
        is_allowed
    }

    async fn review(&self, token: &str) -> kube::Result<bool> {
        let spec = TokenReviewSpec { token: token.to_owned(), audiences: None };
        let question = TokenReview { spec, ..TokenReview::default() };
        let answer = Api::all(self.client.clone()).create(&PostParams::default(), &question).await?;
        let status = answer.status.filter(|status| status.authenticated == Some(true));
        let Some(user) = status.and_then(|status| status.user) else { return Ok(false) };

        let path = NonResourceAttributes { path: Some("/metrics".to_owned()), verb: Some("get".to_owned()) };
        let spec = SubjectAccessReviewSpec {
            user: user.username.clone(),
            uid: user.uid,
            groups: user.groups,
            extra: user.extra,
            non_resource_attributes: Some(path),
            resource_attributes: None,
        };
        let question = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
        let answer = Api::all(self.client.clone()).create(&PostParams::default(), &question).await?;
        let is_allowed = answer.status.is_some_and(|status| status.allowed);
        if !is_allowed {
            info!(
                user = user.username,
                "A scraper may not get /metrics, so it gets no series that name workloads"
            );
        }
        Ok(is_allowed)
    }
}

struct Verdict {
    is_allowed: bool,
    expires: Instant,
}

struct Verdicts {
    known: HashMap<Fingerprint, Verdict>,
    /// When the second began in which `strangers` were reviewed.
    second: Instant,
    strangers: u32,
}

impl Verdicts {
    fn new(now: Instant) -> Self {
        Self { known: HashMap::new(), second: now, strangers: 0 }
    }

    /// `None` if the API server is to be asked.
    fn recall(&mut self, token: &Fingerprint, now: Instant) -> Option<bool> {
        if let Some(verdict) = self.known.get(token).filter(|verdict| now < verdict.expires) {
            return Some(verdict.is_allowed);
        }
        // A flood of made-up tokens must not lock out a scraper that was allowed.
        if self.known.remove(token).is_some_and(|verdict| verdict.is_allowed) {
            return None;
        }
        if now.duration_since(self.second) >= Duration::from_secs(1) {
            self.second = now;
            self.strangers = 0;
        }
        if self.strangers == MAX_STRANGERS_PER_SECOND {
            return Some(false);
        }
        self.strangers += 1;
        None
    }

    fn remember(&mut self, token: Fingerprint, is_allowed: bool, now: Instant) {
        if self.known.len() >= MAX_VERDICTS {
            let first_to_go = self.known.iter().min_by_key(|(_, it)| (it.is_allowed, it.expires));
            if let Some((&token, _)) = first_to_go {
                self.known.remove(&token);
            }
        }
        let expires = now + if is_allowed { ALLOWED_FOR } else { DENIED_FOR };
        self.known.insert(token, Verdict { is_allowed, expires });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn made_up_tokens_cost_little_and_lock_nobody_out() {
        let (start, scraper) = (Instant::now(), [0; 32]);
        let mut verdicts = Verdicts::new(start);
        verdicts.remember(scraper, true, start);
        assert_eq!(verdicts.recall(&scraper, start + ALLOWED_FOR / 2), Some(true));

        let (mut reviews, mut now) = (0, start);
        for attempt in 0..30_000_u32 {
            now = start + Duration::from_millis(10) * attempt;
            let mut token = [1; 32];
            token[..4].copy_from_slice(&attempt.to_be_bytes());
            match verdicts.recall(&token, now) {
                Some(is_allowed) => assert!(!is_allowed),
                None => {
                    reviews += 1;
                    verdicts.remember(token, false, now);
                }
            }
        }
        assert_eq!((reviews, verdicts.known.len()), (300 * MAX_STRANGERS_PER_SECOND, MAX_VERDICTS));
        assert_eq!(verdicts.recall(&scraper, now), None, "it has expired, and is reviewed again");
    }
}
