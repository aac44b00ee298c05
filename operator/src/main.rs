use clap::Parser;
use descheduler_operator::Options;

// One thread is plenty for one resource, and keeps the allocator to one arena.
#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    descheduler_operator::run(Options::parse()).await
}
