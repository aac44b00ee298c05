//! All that a replay needs of the past: each VM's load and whereabouts, and the rest of each node's load.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use descheduler_core::model::{Cluster, Key, Name};
use descheduler_core::replay::{Arrival, Events};
use descheduler_core::usage::{Peaks, Usage};
use jiff::Timestamp;

use super::archive::{self, Archive, STEP_SECONDS, STEPS_A_SLOT, Steps, WorkloadSeries};
use super::attribution::{Purpose, merge};
use super::source::Source;
use super::stays::{Whereabouts, time};
use super::window::{self, Resource};
use crate::api;

/// For the replayed time, and again for the history before it. That is a week of 5,000 VMs and nodes.
const MAX_SAMPLES: i64 = 5_000 * WEEK;
const WEEK: i64 = Peaks::MOST as i64 * STEPS_A_SLOT;
const HOUR: i64 = 3600 / STEP_SECONDS;

pub struct Recording {
    /// Ordinary pods, and VMs that no longer run, are part of what is unexplained on their nodes.
    pub usage: Usage,
    /// By time. Each VM's first tells where it began.
    pub arrivals: Vec<Arrival>,
    /// The starts, stops, cordons and drains among that.
    pub events: Events,
    /// The first sample of any VM.
    pub first: Timestamp,
    /// The start that was asked for, on a sample's time, or `first` if that is later.
    pub from: Timestamp,
}

/// `on_progress` hears which share has been read.
pub async fn record(
    source: &Source,
    cluster: &Cluster,
    (from, to): (Timestamp, Timestamp),
    mut on_progress: impl FnMut(f64),
) -> Result<Recording> {
    let replayed = from.as_second().div_euclid(STEP_SECONDS)..to.as_second().div_euclid(STEP_SECONDS);
    ensure!(!replayed.is_empty(), "a replay must start at least five minutes before it ends");
    let (vms, nodes) = (cluster.vms().count(), cluster.nodes().count());
    ensure!(vms > 0, "the cluster runs no VM, and a replay from Prometheus follows only VMs");
    let most = MAX_SAMPLES / (vms + nodes) as i64;
    ensure!(
        replayed.end - replayed.start <= most,
        "that is too much to replay for {vms} VMs on {nodes} nodes; pass --since {}h or less",
        most / HOUR
    );
    let with_history = |steps: i64| replayed.start - steps..replayed.end;
    let mut recording = PartialRecording::new(
        cluster,
        with_history(most.clamp(HOUR, WEEK)),
        with_history(HOUR),
        replayed.start,
    );

    let archive = async { anyhow::Ok(Archive::open(source.connect().await?, cluster).await?) };
    let mut archive = archive.await.context("cannot use Prometheus")?;
    let size = archive::slots_a_piece(cluster) * STEPS_A_SLOT as usize;
    let pieces = |resource, all: Steps| {
        all.clone().step_by(size).map(move |start| (resource, start..all.end.min(start + size as i64)))
    };
    let pieces: Vec<_> = pieces(Resource::Cpu, recording.cpu.clone())
        .chain(pieces(Resource::Memory, recording.memory.clone()))
        .collect();
    for (done, (resource, steps)) in pieces.iter().enumerate() {
        on_progress(done as f64 / pieces.len() as f64);
        recording.read(&mut archive, cluster, *resource, steps).await.context("cannot use Prometheus")?;
    }
    recording.finish()
}

/// A recording in the making.
struct PartialRecording {
    usage: Usage,
    /// The steps that each kind of sample covers.
    cpu: Steps,
    memory: Steps,
    /// The first step to replay.
    start: i64,
    whereabouts: Whereabouts,
}

impl PartialRecording {
    fn new(cluster: &Cluster, cpu: Steps, memory: Steps, start: i64) -> Self {
        let mut usage = Usage::default();
        for vm in cluster.vms().filter(|vm| vm.node.is_some()) {
            let history = usage.vms.entry(vm.key.clone()).or_default();
            (history.cpu, history.memory) = (archive::gaps(&cpu), archive::gaps(&memory));
        }
        (usage.step_seconds, usage.end) = (Some(STEP_SECONDS as u32), Some(time(cpu.end)));
        Self { usage, cpu, memory, start, whereabouts: Whereabouts::default() }
    }

    /// Pieces of CPU must come oldest first.
    async fn read(
        &mut self,
        archive: &mut Archive,
        cluster: &Cluster,
        resource: Resource,
        steps: &Steps,
    ) -> Result<(), api::Error> {
        let mut piece = archive.read(resource, Purpose::Replay, steps).await?;
        // What ran on a node that is gone can be history, but has no place in the replay.
        for series in piece.vms.iter_mut().filter(|series| cluster.node(&series.node).is_none()) {
            series
                .used
                .iter_mut()
                .skip(archive::length(&(steps.start..self.start)))
                .for_each(|it| *it = None);
        }
        if resource == Resource::Cpu {
            self.follow(piece.vms.iter().filter(|series| cluster.node(&series.node).is_some()), steps);
            if steps.end > self.start {
                for WorkloadSeries { node, used, .. } in archive.cordons(steps).await? {
                    let cordoned = steps.clone().zip(used).filter(|(_, it)| it.is_some());
                    cordoned.for_each(|(step, _)| self.whereabouts.note_cordon(&node, step));
                }
            }
        }
        let all = if resource == Resource::Cpu { &self.cpu } else { &self.memory };
        for (consumer, used) in archive.attribute(resource, Purpose::Replay, piece) {
            let samples = window::samples_of(&mut self.usage, consumer, resource);
            samples.resize(archive::length(all), None);
            merge(&mut samples[archive::length(&(all.start..steps.start))..], &used, f32::max);
        }
        Ok(())
    }

    /// At each step, a VM is on the node where it used the most CPU.
    fn follow<'s>(&mut self, vms: impl Iterator<Item = &'s WorkloadSeries>, steps: &Steps) {
        let mut homes = BTreeMap::<Key, Vec<Option<(f32, Name)>>>::new();
        for WorkloadSeries { key, node, used } in
            vms.filter(|series| self.usage.vms.contains_key(&series.key))
        {
            let homes = homes.entry(key.clone()).or_insert_with(|| vec![None; used.len()]);
            for (home, cores) in homes.iter_mut().zip(used) {
                let here = cores.map(|cores| (cores, node.clone()));
                if here > *home {
                    *home = here;
                }
            }
        }
        for (vm, homes) in homes {
            let stays = self.whereabouts.stays.entry(vm).or_default();
            // The step before the first tells where the VM was at the start.
            for (step, home) in steps.clone().zip(homes).filter(|(step, _)| *step >= self.start - 1) {
                match (home, stays.last_mut()) {
                    (Some((_, node)), Some((last, stay))) if node == *last => stay.end = step + 1,
                    (Some((_, node)), _) => stays.push((node, step..step + 1)),
                    (None, _) => {}
                }
            }
        }
    }

    fn finish(self) -> Result<Recording> {
        let first = self.usage.vms.values().filter_map(|vm| vm.cpu.iter().position(Option::is_some)).min();
        let first = first.filter(|_| self.whereabouts.stays.values().any(|stays| !stays.is_empty())).context(
            "Prometheus has no kubevirt_vmi_cpu_usage_seconds_total for the cluster's VMs and nodes in that time",
        )?;
        let first = self.cpu.start + first as i64 + 1;
        let from = first.max(self.start);
        let (arrivals, events) = self.whereabouts.tell(&(from..self.cpu.end));
        Ok(Recording { usage: self.usage, arrivals, events, first: time(first), from: time(from) })
    }
}
