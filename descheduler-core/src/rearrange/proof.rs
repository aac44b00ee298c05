//! The arguments by which no sequence of moves can reach a goal.

use super::{
    Freedom, Miss,
    board::{Board, Size, UNUSED_MEMORY, shift},
    name_of,
};
use crate::{
    model::ResourceName,
    placement::{Misfit, Misfits},
};

const NOT_OFFERED: Misfit<'static> = Misfit::Unsuitable("ruled out by the policy");

/// An error if the lifted guests cannot all have a place, whatever else moves.
pub(super) fn check(board: &Board<'_, '_>, homeless: &[usize]) -> Result<(), Miss> {
    let cleared: Vec<Size> = (0..board.hosts.len()).map(|host| room_when_cleared(board, host)).collect();
    for &guest in homeless {
        let mut misfits = Misfits::default();
        let is_ruled_out =
            |host| lasting_misfit(board, guest, host, &cleared[host]).map(|it| misfits.count(it)).is_some();
        if (0..board.hosts.len()).all(is_ruled_out) {
            let name = name_of(board.welcome.pod(guest));
            return Err(Miss::proven(format_args!(
                "no node can take {name}, whatever else moves ({misfits})"
            ))
            .blaming(board.guests[guest].pod));
        }
    }
    for (index, resource) in board.resources.iter().enumerate() {
        let needed =
            homeless.iter().map(|guest| board.guests[*guest].size[index]).fold(0, i64::saturating_add);
        // A node that takes no pods gives no room. On the others, moves only pass room around.
        let open = board.hosts.iter().filter(|host| host.is_open);
        let free = open.map(|host| host.free[index].max(0)).fold(0, i64::saturating_add);
        if needed > free {
            let largest =
                homeless.iter().map(|guest| &board.guests[*guest]).max_by_key(|guest| guest.size[index]);
            let (needed, free) = (amount(resource, needed), amount(resource, free));
            return Err(Miss::proven(format_args!(
                "it takes {needed}, and the nodes that can take pods have {free} free in all"
            ))
            .blaming(largest.and_then(|guest| guest.pod)));
        }
    }
    Ok(())
}

/// What rules out each node for a guest, before any move.
pub(super) fn misfits(board: &Board<'_, '_>, guest: usize) -> String {
    let mut misfits = Misfits::default();
    for (index, host) in board.hosts.iter().enumerate() {
        let by_terms = || board.welcome.loss_by_terms(guest, index).is_none().then_some(NOT_OFFERED);
        let misfit = board.welcome.fit(guest).check(host.node).err().or_else(by_terms);
        misfits.count(misfit.unwrap_or(Misfit::Unsuitable("has room that others need too")));
    }
    misfits.to_string()
}

fn room_when_cleared(board: &Board<'_, '_>, host: usize) -> Size {
    let mut room = board.hosts[host].free;
    let guests = board.hosts[host].guests.iter().map(|guest| &board.guests[*guest]);
    guests
        .filter(|guest| guest.freedom == Freedom::Free)
        .for_each(|it| shift(&mut room, it.size_on(host), 1));
    room
}

fn lasting_misfit<'b>(
    board: &'b Board<'_, '_>,
    guest: usize,
    host: usize,
    room: &Size,
) -> Option<Misfit<'b>> {
    if board.guests[guest].home == Some(host) {
        return Some(Misfit::SameNode);
    }
    let by_room = || {
        let size = &board.guests[guest].size;
        let lacks = |index: &usize| size[*index] > room[*index].max(0);
        (0..board.resources.len())
            .find(lacks)
            .map(|index| Misfit::Insufficient(board.resources[index].as_str()))
    };
    let by_rival = || {
        let mut near = board.rivals_near(guest, host, |rival| board.guests[rival].at);
        let staying = near.find(|rival| board.guests[*rival].freedom != Freedom::Free)?;
        Some(Misfit::AntiAffinity { peer: &board.welcome.pod(staying).key })
    };
    let by_terms = || board.welcome.loss_by_terms(guest, host).is_none().then_some(NOT_OFFERED);
    let by_filters = board.welcome.fit(guest).objections(board.hosts[host].node).find(Misfit::lasts);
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
