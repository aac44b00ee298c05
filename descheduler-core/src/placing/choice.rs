//! Which host suits one newcomer best.

use super::Unplaced;
use crate::{
    forecast::ForecastBasis,
    framework::{Draft, NodeId, PodId, Purpose, Rank},
    load::{Goal, change},
    model::Ground,
    placement::{Misfit, Misfits},
    reason::Cause,
};

/// A scheduler sees at least two fifths of the hosts, so it seldom misses all of these.
const SHORTLIST: usize = 8;
/// Each costs a rehearsal.
const MOST_TRIED_FOR_RESERVE: usize = 4;
/// A VM starts whatever we think, so nothing binds it that could not bind one that has to leave its host.
const PURPOSE: Purpose = Purpose { ground: Ground::Leaving, aim: None, is_aimed: true };

pub(super) struct HostChoice {
    pub host: NodeId,
    pub shortlist: Vec<NodeId>,
    is_planned: bool,
}

/// Less is better, and each field outranks those after it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    /// The scheduler gives a `PreferNoSchedule` taint more weight than any wish of ours.
    taints: usize,
    takes_kept_room: bool,
    rank: Rank,
    node: NodeId,
}

impl HostChoice {
    pub fn of(draft: &mut Draft<'_>, id: PodId, planned: Option<NodeId>) -> Result<Self, Unplaced> {
        if let Some(host) =
            planned.filter(|host| draft.gate(None).hosts_for(id, PURPOSE).check_fit(*host).is_ok())
        {
            return Ok(Self { host, shortlist: vec![host], is_planned: true });
        }
        let mut shortlist = shortlist(draft, id)?;
        let mut tried = shortlist.iter().take(MOST_TRIED_FOR_RESERVE);
        let first = tried.position(|host| draft.would_keep_reserve(id, *host)).unwrap_or(0);
        shortlist.drain(..first);
        Ok(Self { host: shortlist[0], shortlist, is_planned: false })
    }

    /// Before the newcomer is settled.
    pub fn describe(&self, draft: &Draft<'_>, id: PodId, basis: ForecastBasis) -> String {
        let (name, load) = (&draft.layout().node(self.host).name, draft.load());
        if self.is_planned {
            return format!("{name} is where the descheduler planned to move it");
        }
        let Some((host, guest)) = load.host(self.host).zip(load.guest(id)) else {
            return format!("{name} has the most room by requests, though its load is not known");
        };
        let contention = load.contention();
        let [before, after] =
            [host, &host.shifted(&guest.weight(), 1.0)].map(|host| contention.highest_share(host));
        let peak = change(before, after);
        format!("{name} suits it best: with {basis}, that host's CPU peak over the week goes {peak}")
    }
}

/// The best hosts that fit, in order. It is never empty.
fn shortlist(draft: &Draft<'_>, id: PodId) -> Result<Vec<NodeId>, Unplaced> {
    let (layout, hosts) = (draft.layout(), draft.gate(None).hosts_for(id, PURPOSE));
    // Or every VM would be drawn to the part of the cluster that we know.
    if let Some(node) = layout.nodes().find(|node| !draft.covers(*node) && hosts.fit.check(*node).is_ok()) {
        return Err(Unplaced::OutsidePolicy(layout.node(node).name.clone()));
    }
    let (spec, packs) = (layout.replacement(id), draft.limits().goal == Goal::Packing);
    let mut misfits = Misfits::default();
    let mut candidates = Vec::new();
    for &node in draft.nodes.iter() {
        if layout.is_closed(node) || !layout.has_room(node, &spec.requests) {
            misfits.count(hosts.check_fit(node).err().unwrap_or(Misfit::Cordoned));
            continue;
        }
        let rank = hosts.rank(node);
        candidates.push(Candidate {
            taints: layout.node(node).deterrents(&spec.rules.node),
            takes_kept_room: hosts.takes_promised_room(node),
            rank: if packs { Rank { fullness: -rank.fullness, ..rank } } else { rank },
            node,
        });
    }
    candidates.sort_unstable();
    // A launcher can select a hundred labels, so only the best hosts are checked in full.
    let fits = |it: &&Candidate| hosts.check_fit(it.node).map_err(|misfit| misfits.count(misfit)).is_ok();
    let best: Vec<&Candidate> = candidates.iter().filter(fits).take(SHORTLIST).collect();
    let tier = |it: &Candidate| (it.taints, it.takes_kept_room, it.rank.rules_lost);
    let first = best.first().ok_or_else(|| Unplaced::Refused(Cause::NoFit.with(misfits)))?;
    Ok(best.iter().filter(|it| tier(it) == tier(first)).map(|it| it.node).collect())
}
