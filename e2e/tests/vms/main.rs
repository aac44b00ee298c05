//! Virtual machines: the real binaries against the KubeVirt stand-in.

mod fit;
mod fixture;
mod limits;
mod load_aware;
mod profile;
mod safety;
mod stand_in;

#[tokio::test(flavor = "multi_thread")]
async fn the_demos_story() -> anyhow::Result<()> {
    e2e::kubevirt::story::story(&e2e::demo::Narrator::default()).await
}
