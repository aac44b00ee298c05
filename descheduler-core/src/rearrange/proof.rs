//! The arguments by which no sequence of moves can reach a goal.

use super::{
    Freedom, Miss,
    assignment::{Assignment, Size, UNUSED_MEMORY, shift},
};
use crate::{
    model::ResourceName,
    placement::{Misfit, Misfits},
};

const NOT_OFFERED: Misfit<'static> = Misfit::Unsuitable("ruled out by the policy");

/// An error if the lifted guests cannot all have a place, whatever else moves.
pub(super) fn check(assignment: &Assignment<'_, '_>, homeless: &[usize]) -> Result<(), Miss> {
    let cleared: Vec<Size> =
        (0..assignment.hosts.len()).map(|host| room_when_cleared(assignment, host)).collect();
    for &guest in homeless {
        let mut misfits = Misfits::default();
        let is_ruled_out = |host| {
            lasting_misfit(assignment, guest, host, &cleared[host]).map(|it| misfits.count(it)).is_some()
        };
        if (0..assignment.hosts.len()).all(is_ruled_out) {
            let name = assignment.eligibility.pod(guest).title();
            let miss = Miss::proven(format_args!("no node can take {name}, whatever else moves ({misfits})"));
            let is_absolute = assignment.eligibility.fit(guest).is_too_large_for_any_node();
            return Err(Miss { is_absolute, ..miss }.blaming(assignment.guests[guest].pod));
        }
    }
    for (index, resource) in assignment.resources.iter().enumerate() {
        let needed =
            homeless.iter().map(|guest| assignment.guests[*guest].size[index]).fold(0, i64::saturating_add);
        // A node that takes no pods gives no room. On the others, moves only pass room around.
        let open = assignment.hosts.iter().filter(|host| host.is_open);
        let free = open.map(|host| host.free[index].max(0)).fold(0, i64::saturating_add);
        if needed > free {
            let largest =
                homeless.iter().map(|guest| &assignment.guests[*guest]).max_by_key(|guest| guest.size[index]);
            let (needed, free) = (amount(resource, needed), amount(resource, free));
            let takers = match homeless.len() {
                1 => "it takes".to_owned(),
                count => format!("{count} workloads together take"),
            };
            let miss = Miss::proven(format_args!(
                "{takers} {needed}, and the nodes that can take pods have {free} free in all"
            ));
            return Err(Miss { is_absolute: true, ..miss }.blaming(largest.and_then(|guest| guest.pod)));
        }
    }
    Ok(())
}

/// What rules out each node for a guest, before any move.
pub(super) fn misfits(assignment: &Assignment<'_, '_>, guest: usize) -> String {
    let mut misfits = Misfits::default();
    for (index, host) in assignment.hosts.iter().enumerate() {
        let by_terms = || assignment.eligibility.loss_by_terms(guest, index).is_none().then_some(NOT_OFFERED);
        let misfit = assignment.eligibility.fit(guest).check(host.node).err().or_else(by_terms);
        misfits.count(misfit.unwrap_or(Misfit::Unsuitable("has room that others need too")));
    }
    misfits.to_string()
}

fn room_when_cleared(assignment: &Assignment<'_, '_>, host: usize) -> Size {
    let mut room = assignment.hosts[host].free;
    let guests = assignment.hosts[host].guests.iter().map(|guest| &assignment.guests[*guest]);
    guests
        .filter(|guest| guest.freedom == Freedom::Free)
        .for_each(|it| shift(&mut room, it.size_on(host), 1));
    room
}

fn lasting_misfit<'b>(
    assignment: &'b Assignment<'_, '_>,
    guest: usize,
    host: usize,
    room: &Size,
) -> Option<Misfit<'b>> {
    if assignment.guests[guest].home == Some(host) {
        return Some(Misfit::SameNode);
    }
    let by_room = || {
        let size = &assignment.guests[guest].size;
        let lacks = |index: &usize| size[*index] > room[*index].max(0);
        (0..assignment.resources.len())
            .find(lacks)
            .map(|index| Misfit::Insufficient(assignment.resources[index].as_str()))
    };
    let by_rival = || {
        let mut near = assignment.rivals_near(guest, host, |rival| assignment.guests[rival].at);
        let staying = near.find(|rival| assignment.guests[*rival].freedom != Freedom::Free)?;
        Some(Misfit::AntiAffinity { peer: &assignment.eligibility.pod(staying).key })
    };
    let by_terms = || assignment.eligibility.loss_by_terms(guest, host).is_none().then_some(NOT_OFFERED);
    let by_filters =
        assignment.eligibility.fit(guest).objections(assignment.hosts[host].node).find(Misfit::lasts);
    by_filters.or_else(by_terms).or_else(by_room).or_else(by_rival)
}

fn amount(resource: &ResourceName, amount: i64) -> String {
    let rounded = |unit: f64| (amount as f64 / unit * 100.0).round() / 100.0;
    match resource {
        ResourceName::Cpu => format!("{} cores", rounded(1000.0)),
        ResourceName::Pods => format!("{amount} pod slots"),
        ResourceName::Other(name)
            if !name.starts_with("hugepages-")
                && !["ephemeral-storage", UNUSED_MEMORY].contains(&&**name) =>
        {
            format!("{amount} of {name}")
        }
        _ => format!("{} GiB of {resource}", rounded(f64::from(1 << 30))),
    }
}
