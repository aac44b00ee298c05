//! Writes what became of an approval, and deletes it once it is spent.

use descheduler_core::model::{ApprovalStatus, Key, Kind};
use descheduler_core::resource::WRONG_APPROVER;
use http::Method;
use serde_json::json;

use super::Actuator;
use crate::api;

impl Actuator {
    pub async fn answer_approval(
        &mut self,
        approval: &Key,
        status: &ApprovalStatus,
    ) -> Result<(), api::Error> {
        self.throttle.wait().await;
        api::write(&self.client, Method::PATCH, &status_path(approval), &json!({"status": status}))
            .await
            .map(drop)
    }

    pub async fn delete_approval(&mut self, approval: &Key) -> Result<(), api::Error> {
        self.throttle.wait().await;
        api::delete(&self.client, &api::key_path(Kind::MoveApproval, approval), &json!({})).await
    }

    /// Whether an admission policy checks who an approval says gave it. A dry run with a wrong name shows that.
    pub async fn is_approver_checked(&mut self, approval: &Key, claimed: &str) -> bool {
        self.throttle.wait().await;
        let wrong = json!({"status": {"approvedBy": format!("not {claimed}")}});
        let answer =
            api::write(&self.client, Method::PATCH, &(status_path(approval) + "?dryRun=All"), &wrong).await;
        answer.is_err_and(|refusal| refusal.to_string().contains(WRONG_APPROVER))
    }
}

fn status_path(approval: &Key) -> String {
    api::key_path(Kind::MoveApproval, approval) + "/status"
}
