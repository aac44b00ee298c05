//! The local cluster itself, and ordinary pods under the operator.

mod harness;
mod safety;

use e2e::demo::{Narrator, pods};

#[tokio::test]
async fn the_pod_story_holds() -> anyhow::Result<()> {
    pods::story(&Narrator::default()).await
}
