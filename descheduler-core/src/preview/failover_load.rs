//! How busy the hosts that are left would have been over the past week.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{
    forecast::{Evidence, Week},
    layout::{Layout, NodeId, PodId},
    load::{Host, Load, percent, rounded},
    model::Name,
};

/// CPU in use at its highest, in percent of the cores.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Peak {
    /// Of the remaining hosts together.
    pub cpu: f64,
    /// The one of them with the highest peak of its own.
    pub busiest: Name,
    pub busiest_cpu: f64,
    /// How far back the history reaches, up to a week.
    pub hours: f64,
}

pub(super) struct FailoverLoad<'l, 'a> {
    load: &'l Load<'a>,
    /// Those that can take workloads, each with its own peak in percent.
    hosts: Vec<(&'l Host, f64)>,
    /// Of them all.
    together: Week,
    /// In half hours.
    length: usize,
}

impl<'l, 'a> FailoverLoad<'l, 'a> {
    /// `None` if no workload's use was measured.
    pub fn of(load: &'l Load<'a>, hosts: &[NodeId]) -> Option<Self> {
        load.guests().find(|guest| guest.evidence != Evidence::Guessed)?;
        let length = load.contention().length.max(1);
        let mut found = Self { load, hosts: Vec::new(), together: Week::IDLE, length };
        for host in hosts.iter().filter_map(|node| load.host(*node)) {
            found.together.shift(&host.week, 1.0);
            found.hosts.push((host, found.share(&host.week, host.cores)));
        }
        Some(found)
    }

    /// Without the `lost` hosts, which are sorted, and with the `arrivals`. `None` if no host is left.
    pub fn after(&self, layout: &Layout<'_>, lost: &[NodeId], arrivals: &[(PodId, NodeId)]) -> Option<Peak> {
        let (mut together, mut added) = (self.together.clone(), BTreeMap::new());
        for (pod, node) in arrivals {
            let Some(week) = self.load.guest(*pod).map(|guest| guest.pattern.week()) else { continue };
            together.shift(&week, 1.0);
            added.entry(*node).or_insert(Week::IDLE).shift(&week, 1.0);
        }
        let (mut cores, mut busiest) = (0.0, None::<(f64, NodeId)>);
        for &(host, mut share) in &self.hosts {
            if lost.binary_search(&host.id).is_ok() {
                together.shift(&host.week, -1.0);
                continue;
            }
            if let Some(week) = added.get_mut(&host.id) {
                week.shift(&host.week, 1.0);
                share = self.share(week, host.cores);
            }
            cores += host.cores;
            busiest = busiest.filter(|(most, _)| *most >= share).or(Some((share, host.id)));
        }
        busiest.map(|(share, host)| Peak {
            cpu: rounded(self.share(&together, cores)),
            busiest: layout.node(host).name.clone(),
            busiest_cpu: rounded(share),
            hours: self.length as f64 / 2.0,
        })
    }

    /// The peak of all their work and that of `homeless`, on what is left without the `count` largest hosts.
    pub fn without_largest(&self, count: usize, homeless: &[(PodId, NodeId)]) -> Option<f64> {
        let mut together = self.together.clone();
        for guest in homeless.iter().filter_map(|(pod, _)| self.load.guest(*pod)) {
            together.shift(&guest.pattern.week(), 1.0);
        }
        let mut cores: Vec<f64> = self.hosts.iter().map(|(host, _)| host.cores).collect();
        cores.sort_by(|a, b| b.total_cmp(a));
        let left = cores.into_iter().skip(count).reduce(|sum, cores| sum + cores)?;
        Some(rounded(self.share(&together, left)))
    }

    fn share(&self, week: &Week, cores: f64) -> f64 {
        percent(week.peak(self.length).map_or(0.0, |(peak, _)| peak.into()), cores)
    }
}
