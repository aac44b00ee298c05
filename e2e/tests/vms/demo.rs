//! The story that `make demo` tells. It has a cluster of its own, and so runs beside the other tests.

use e2e::demo::Narrator;
use e2e::kubevirt::story::story;

#[tokio::test(flavor = "multi_thread")]
async fn vms_migrate_until_the_load_is_even() -> anyhow::Result<()> {
    story(&Narrator::default()).await
}
