//! The status ConfigMap, whose history of moves outlives the resource.

use descheduler_core::status::{DATA_KEY, Status as Report};
use serde_json::json;

use super::{Error, objects::Objects};
use crate::catalog::{DEPLOYMENT, REPORT};

impl Objects<'_> {
    /// Before a new descheduler is deployed, drops what a removed one said of the cluster. Its last cycle
    /// and its emptied nodes would otherwise pass for news.
    pub async fn forget_old_report(&mut self) -> Result<(), Error> {
        if self.facts.object(DEPLOYMENT).is_some() {
            return Ok(());
        }
        let Some(old) = self.facts.report() else { return Ok(()) };
        let kept = Report { history: old.history.clone(), ..Report::default() };
        if kept == old {
            return Ok(());
        }
        self.merge(REPORT, "clear", json!({"data": {DATA_KEY: kept.to_json()}})).await
    }
}
