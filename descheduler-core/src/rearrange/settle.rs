//! One try at finding a place for each lifted guest: the largest first, into the tightest gap. One that fits
//! nowhere takes the place of smaller guests, which are then lifted in turn.

use super::{
    Freedom,
    assignment::{Assignment, Size, fits, shift},
    rng::Rng,
};

/// What it costs to displace a guest that moves anyway, where any other costs one move.
const PRICE_OF_MOVED: f64 = 0.1;
/// How many guests one try may displace for each that it began with, and how many more.
const DISPLACEMENTS: (usize, usize) = (2, 60);
/// On a large cluster, room is first sought on this many hosts with the widest gaps, and as many others.
const SHORTLIST: usize = 32;

/// How one try leans. Tries differ so that they find different answers.
#[derive(Clone, Copy)]
pub(super) struct Style {
    /// How far prices are blurred, as a share of them.
    noise: f64,
    /// A displaced guest is expected to fit the gap of this rank, counted from the largest.
    gap_rank: usize,
    /// What is added to its price for each time that it is larger than that.
    caution: f64,
    /// The odds of passing over the tightest gap.
    whim: f64,
    /// Whether a guest may displace a larger one, whose room may then do for several.
    is_bold: bool,
}

impl Style {
    pub const PLAIN: Self = Self { noise: 0.0, gap_rank: 0, caution: 1.0, whim: 0.0, is_bold: false };
    /// Close to pure chance, which among few guests comes upon what no price would suggest.
    pub const WILD: Self = Self { noise: 100.0, gap_rank: 0, caution: 0.0, whim: 0.9, is_bold: true };

    pub fn random(rng: &mut Rng) -> Self {
        Self {
            noise: rng.share().powi(2) * 1.2,
            gap_rank: (rng.share().powi(2) * 6.0) as usize,
            caution: rng.share() * 1.5,
            whim: if rng.chance(0.5) { 0.0 } else { rng.share() * 0.3 },
            is_bold: rng.chance(0.25),
        }
    }
}

pub(super) enum Setback {
    /// No place was found for this guest, or for one that it displaced.
    Stuck(usize),
    TooManyMoves,
}

/// A lifted guest.
struct Seeker {
    guest: usize,
    /// The guest for whose sake it was lifted, at the head of the chain.
    cause: usize,
    /// The homes of those that wait for it to make room. It cannot count on the room that they give back.
    waiting: Vec<usize>,
}

struct Try<'t, 'l, 'a> {
    assignment: &'t Assignment<'l, 'a>,
    rng: &'t mut Rng,
    style: Style,
    /// Those that have displaced others, and are not displaced again.
    anchored: &'t [usize],
}

/// The guests to lift from a host, so that another fits there.
struct Displacement {
    price: f64,
    host: usize,
    leavers: Vec<usize>,
}

/// After a setback the assignment is to be rolled back.
pub(super) fn settle(
    assignment: &mut Assignment<'_, '_>,
    homeless: &[usize],
    (style, rng): (Style, &mut Rng),
    most_moves: usize,
) -> Result<(), Setback> {
    let mut queue: Vec<Seeker> =
        homeless.iter().map(|&guest| Seeker { guest, cause: guest, waiting: Vec::new() }).collect();
    queue.sort_by(|a, b| assignment.guests[a.guest].bulk.total_cmp(&assignment.guests[b.guest].bulk));
    let (mut anchored, mut patience) = (Vec::new(), DISPLACEMENTS.0 * homeless.len() + DISPLACEMENTS.1);
    while let Some(seeker) = queue.pop() {
        let (guest, is_whim) = (seeker.guest, rng.chance(style.whim / 4.0));
        let mut attempt = Try { assignment, rng, style, anchored: &anchored };
        let gap = attempt.gap(&seeker);
        let displacement = (gap.is_none() || is_whim).then(|| attempt.displacement(&seeker, false)).flatten();
        let Displacement { host, leavers, .. } = displacement
            .or(gap.map(|host| Displacement { price: 0.0, host, leavers: Vec::new() }))
            .or_else(|| attempt.displacement(&seeker, true))
            .ok_or(Setback::Stuck(seeker.cause))?;
        patience = patience.checked_sub(leavers.len()).ok_or(Setback::Stuck(seeker.cause))?;
        anchored.extend((!leavers.is_empty()).then_some(guest));
        for leaver in leavers {
            let waiting = match assignment.guests[leaver].has_moved() {
                true => Vec::new(),
                false => seeker.waiting.iter().copied().chain(assignment.guests[guest].home).collect(),
            };
            assignment.place(leaver, None);
            let place = queue
                .partition_point(|it| assignment.guests[it.guest].bulk <= assignment.guests[leaver].bulk);
            queue.insert(place, Seeker { guest: leaver, cause: seeker.cause, waiting });
        }
        assignment.place(guest, Some(host));
        if assignment.moved().len() > most_moves {
            return Err(Setback::TooManyMoves);
        }
    }
    Ok(())
}

impl Try<'_, '_, '_> {
    /// Its home if that has room, or else the host on which it leaves least.
    fn gap(&mut self, seeker: &Seeker) -> Option<usize> {
        let (assignment, guest) = (self.assignment, &self.assignment.guests[seeker.guest]);
        let takes =
            |host: usize| assignment.has_room(seeker.guest, host) && assignment.admits(seeker.guest, host);
        if let Some(home) = guest.home.filter(|home| takes(*home)) {
            return Some(home);
        }
        assignment.spend(assignment.hosts.len() / 2 + 4);
        let (mut best, mut least, is_whim) = (None, i64::MAX, self.rng.chance(self.style.whim));
        let first = if self.style.noise > 0.0 { self.rng.below(assignment.hosts.len()) } else { 0 };
        for index in (first..assignment.hosts.len()).chain(0..first) {
            let free = assignment.hosts[index].free[guest.key];
            if free < least && free >= guest.size[guest.key] && self.is_in_time(seeker, index) && takes(index)
            {
                (best, least) = (Some(index), free);
                if is_whim {
                    break;
                }
            }
        }
        best
    }

    fn is_in_time(&self, seeker: &Seeker, host: usize) -> bool {
        !seeker.waiting.contains(&host)
            || fits(&self.assignment.guests[seeker.guest].size, &self.assignment.hosts[host].first_free)
    }

    /// The cheapest way to make room. Unless it `is_desperate`, it looks only at a shortlist of hosts, and
    /// unless it is bold too, only smaller guests and rivals give way.
    fn displacement(&mut self, seeker: &Seeker, is_desperate: bool) -> Option<Displacement> {
        let (assignment, guest) = (self.assignment, &self.assignment.guests[seeker.guest]);
        let open = assignment.hosts.iter().filter(|host| host.is_open);
        let mut gaps: Vec<i64> = open.map(|host| host.free[guest.key]).collect();
        let rank = self.style.gap_rank.min(gaps.len().checked_sub(1)?);
        let gap = (*gaps.select_nth_unstable_by(rank, |a, b| b.cmp(a)).1).max(guest.size[guest.key] / 64);
        let wide = match gaps.len() > 2 * SHORTLIST && !is_desperate {
            true => *gaps.select_nth_unstable_by(SHORTLIST, |a, b| b.cmp(a)).1,
            false => i64::MIN,
        };
        let odds = SHORTLIST as f64 / gaps.len() as f64;
        assignment.spend(3 * assignment.hosts.len());

        let (mut best, mut offers) = (None::<Displacement>, Vec::new());
        for (index, host) in assignment.hosts.iter().enumerate() {
            let is_candidate = host.is_open
                && (host.free[guest.key] > wide || self.rng.chance(odds))
                && !seeker.waiting.contains(&index)
                && fits(guest.size_on(index), &host.capacity)
                && assignment.loss(seeker.guest, index).is_some();
            if !is_candidate {
                continue;
            }
            let blur = 1.0 + self.style.noise * self.rng.share();
            let ceiling = best.as_ref().map_or(f64::INFINITY, |best| best.price) / blur;
            if let Some(found) = self.clear(seeker.guest, index, (gap, is_desperate, ceiling), &mut offers) {
                best = Some(Displacement { price: found.price * blur, ..found });
            }
        }
        best
    }

    /// `None` if it cannot be done for less than `ceiling`, or if nobody need leave.
    fn clear(
        &mut self,
        index: usize,
        host: usize,
        (gap, is_desperate, ceiling): (i64, bool, f64),
        offers: &mut Vec<(usize, f64)>,
    ) -> Option<Displacement> {
        let (assignment, guest) = (self.assignment, &self.assignment.guests[index]);
        let (wanted, mut free) = (guest.size_on(host), assignment.hosts[host].free);
        let mut found = Displacement { price: 0.0, host, leavers: Vec::new() };
        for rival in assignment.rivals_near(index, host, |rival| assignment.guests[rival].at) {
            if !found.leavers.contains(&rival) {
                found.price += self.price(rival, index, gap)?;
                found.leavers.push(rival);
                if assignment.guests[rival].at == Some(host) {
                    shift(&mut free, assignment.guests[rival].size_on(host), 1);
                }
            }
        }
        offers.clear();
        for &other in &assignment.hosts[host].guests {
            if (is_desperate || self.style.is_bold || assignment.guests[other].bulk < guest.bulk)
                && !found.leavers.contains(&other)
            {
                offers.extend(self.price(other, index, gap).map(|price| (other, price)));
            }
        }
        assignment.spend(2 * assignment.hosts[host].guests.len());
        while !fits(wanted, &free) && found.price < ceiling {
            assignment.spend(offers.len());
            let (resource, lack) = worst_lack(wanted, &free);
            let worth = |&(other, price): &(usize, f64)| {
                assignment.guests[other].size_on(host)[resource].min(lack) as f64 / price
            };
            let worths = offers.iter().map(worth).enumerate().filter(|(_, worth)| *worth > 0.0);
            let (other, price) = offers.swap_remove(worths.max_by(|a, b| a.1.total_cmp(&b.1))?.0);
            shift(&mut free, assignment.guests[other].size_on(host), 1);
            found.price += price;
            found.leavers.push(other);
        }
        (found.price < ceiling && !found.leavers.is_empty()).then_some(found)
    }

    /// About how many moves it takes to displace a guest for `displacer`. `None` if it must stay.
    fn price(&mut self, index: usize, displacer: usize, gap: i64) -> Option<f64> {
        let (guest, displacer) = (&self.assignment.guests[index], &self.assignment.guests[displacer]);
        if !(guest.has_moved() || guest.freedom == Freedom::Free) || self.anchored.contains(&index) {
            return None;
        }
        let own = if guest.has_moved() { PRICE_OF_MOVED } else { 1.0 };
        let oversize = guest.size[displacer.key] as f64 / gap.max(1) as f64;
        let further = if oversize > 1.0 { self.style.caution * oversize } else { 0.0 };
        // Of two that would do, the smaller is easier to place and quicker to copy.
        let smallness = 0.05 * (guest.bulk / displacer.bulk.max(f64::MIN_POSITIVE)).min(4.0);
        Some((own + further + smallness) * (1.0 + self.style.noise * self.rng.share()))
    }
}

/// The resource of which the largest share of what is wanted is missing, and how much is.
fn worst_lack(wanted: &Size, free: &Size) -> (usize, i64) {
    let lacks = (0..wanted.len()).map(|index| (index, wanted[index].saturating_sub(free[index])));
    let share = |(index, lack): &(usize, i64)| *lack as f64 / wanted[*index] as f64;
    let lacks = lacks.filter(|(index, lack)| *lack > 0 && wanted[*index] > 0);
    lacks.max_by(|a, b| share(a).total_cmp(&share(b))).unwrap_or_default()
}
