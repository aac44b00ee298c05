//! A score in words.

use descheduler_core::score::Score;
use serde::Serialize;

use super::{
    listed,
    page::{Block, Page},
};

/// An answer, with the scores that bear on it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Scored<T> {
    #[serde(flatten)]
    pub answer: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub score: Option<Score>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_score: Option<Score>,
}

impl<T> Scored<T> {
    /// Adds the scores to the answer's own page.
    pub fn onto(&self, mut page: Page) -> Page {
        let own = self.score.iter().map(score_line);
        let cluster =
            self.cluster_score.iter().map(|score| format!("All VMs together: {}", score_line(score)));
        page.section("Score", own.chain(cluster).map(|line| Block::Text(line.into())));
        page
    }
}

pub fn score_line(score: &Score) -> String {
    let windows = [(score.hour, "hour"), (score.day, "day"), (score.week, "week")].into_iter();
    match listed(windows.filter_map(|(share, window)| Some(format!("{}% of the last {window}", share?)))) {
        shares if shares.is_empty() => "No vCPU wait was measured in the last week.".to_owned(),
        shares => format!("No contention for {shares}."),
    }
}
