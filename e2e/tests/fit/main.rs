//! Puts the same generated placements to our model of kube-scheduler and to the real one.
//!
//! `FIT_SEEDS=100..200` tries other worlds.

mod dice;
mod landing;
mod ours;
mod pods;
mod scheduler;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;

use e2e::prelude::*;

/// Words in the scheduler's messages, one for each way in which a filter refuses a node.
const REFUSALS: [&str; 21] = [
    "were unschedulable",
    "had untolerated taint",
    "didn't match Pod's node affinity/selector",
    "didn't have free ports",
    "Insufficient cpu",
    "Insufficient memory",
    "Insufficient ephemeral-storage",
    "Insufficient hugepages-2Mi",
    "Insufficient example.com/gpu",
    "Too many pods",
    "didn't match pod affinity rules",
    "didn't match pod anti-affinity rules",
    "didn't satisfy existing pods anti-affinity rules",
    "didn't match pod topology spread constraints",
    "(missing required label)",
    "didn't match PersistentVolume's node affinity",
    "had no available volume zone",
    "had no available disk",
    "with ReadWriteOncePod access mode",
    "exceed max volume count",
    "resourceclaim not available on the node",
];

fn seeds() -> Result<Range<u64>> {
    let range = std::env::var("FIT_SEEDS").unwrap_or("0..4".into());
    let (first, end) = range.split_once("..").context("FIT_SEEDS looks like 0..6")?;
    Ok(first.parse()?..end.parse()?)
}

#[tokio::test(flavor = "multi_thread")]
async fn our_fit_check_agrees_with_the_scheduler() -> Result<()> {
    let cluster = Cluster::bare().start().await?;
    world::prepare(&cluster).await?;
    let (mut fitting, mut refused, mut disagreements) = (0, 0, Vec::new());
    let mut exercised = BTreeMap::from(REFUSALS.map(|refusal| (refusal, 0)));

    for seed in seeds()? {
        world::create(&cluster, seed).await?;
        let (questions, world): (Vec<_>, Vec<_>) = (world::objects(&cluster).await?.into_iter())
            .partition(|object| object["kind"] == "Pod" && object["spec"]["nodeName"].is_null());
        let filterings = scheduler::filterings(&cluster).await?;
        let nodes: Vec<_> = world.iter().filter(|object| object["kind"] == "Node").collect();

        for (pod, source) in questions.iter().zip(nodes.iter().cycle()) {
            let filtering = &filterings[&pod.key()];
            let objections = ours::objections(&cluster, &world, pod, source.name()).await?;
            for (refusal, count) in &mut exercised {
                *count += usize::from(filtering.message.contains(refusal));
            }
            for node in nodes.iter().filter(|node| node.name() != source.name()) {
                // We differ in one thing: a cordoned node is no destination even for a pod that tolerates it.
                let fits = filtering.fitting.contains(node.name()) && node["spec"]["unschedulable"] != true;
                *(if fits { &mut fitting } else { &mut refused }) += 1;
                let objection = objections.get(node.name()).context("we did not judge a node")?;
                if fits != objection.is_none() {
                    disagreements.push(format!(
                        "seed {seed}, {} from {} to {}\n  scheduler: fits={fits}; {}\n  we: {objection:?}\n  {}",
                        pod.key(),
                        source.name(),
                        node.name(),
                        filtering.message,
                        pod["spec"],
                    ));
                }
            }
        }
    }

    println!("{fitting} placements fit and {refused} do not. Pods refused somewhere: {exercised:#?}");
    let shown = disagreements[..disagreements.len().min(8)].join("\n");
    assert!(disagreements.is_empty(), "{} disagreements, the first:\n{shown}", disagreements.len());
    assert!(fitting >= 250 && refused >= 250, "both answers must be well represented");
    exercised.retain(|_, count| *count == 0);
    assert!(exercised.is_empty(), "no pod met {exercised:?}");
    Ok(())
}
