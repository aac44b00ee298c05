//! One round of the soak, and proof that its judge can fail. `make soak` runs the long one.

use e2e::faults::{Episode, Rule, Soak};
use e2e::prelude::*;

#[tokio::test(flavor = "multi_thread")]
async fn every_fault_is_survived_safely() -> Result<()> {
    let report = Soak::new(1, Duration::ZERO).run().await?;
    println!("{report}");
    assert!(report.violations.is_empty(), "{report}");
    let busy = report.pods_evicted >= 20
        && report.evacuations > 0
        && report.approved_moves > 0
        && report.leader_changes > 0;
    assert!(busy, "too little happened to prove anything: {report}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_judge_notices_guards_that_are_off() -> Result<()> {
    let episodes =
        vec![Episode::ReplacedPod, Episode::WebhookFailsOpen, Episode::StalledWatches, Episode::Pause];
    let report = Soak { episodes, unguarded: true, ..Soak::new(1, Duration::ZERO) }.run().await?;
    println!("{report}");
    let holds = [Rule::ManualWaitsForApproval, Rule::DisabledStays, Rule::WindowsHold, Rule::PausesHold];
    for rule in [Rule::ProtectedStays, Rule::NoVmStops, Rule::ViewIsFresh].into_iter().chain(holds) {
        assert!(report.violations.iter().any(|violation| violation.rule == rule), "{rule:?} held: {report}");
    }
    Ok(())
}
