//! Finds a first answer, and then betters it by taking parts of it back and settling those again.

use super::{
    Effort, Miss,
    assignment::Assignment,
    order::Orderer,
    proof,
    rng::Rng,
    settle::{Setback, Style, settle},
};

/// How many tries in a row may bring nothing, for each guest that can move, and at least.
const PATIENCE: (usize, usize) = (40, 3000);
/// The same, once no answer can have fewer moves.
const PATIENCE_AT_BEST: usize = 100;
/// The odds of going on from an answer with one move more than the best, to get out of a rut.
const WANDERING: f64 = 0.05;
/// With more guests than this the tables outgrow the processor's caches, and each look takes longer.
const CACHED_GUESTS: usize = 5000;
/// Among up to this many guests, every other try is wild.
const FEW_GUESTS: usize = 40;

pub(super) struct LocalSearch<'l, 'a> {
    pub assignment: Assignment<'l, 'a>,
    pub rng: Rng,
    pub orderer: Orderer,
    /// The work at which it stops.
    pub deadline: u64,
    /// How many guests can move.
    movable: usize,
}

impl<'l, 'a> LocalSearch<'l, 'a> {
    pub fn new(assignment: Assignment<'l, 'a>, Effort(looks): Effort) -> Self {
        let deadline = looks / (1 + assignment.guests.len() / CACHED_GUESTS).min(3) as u64;
        let movable = assignment.hosts.iter().map(|host| host.natives.len()).sum();
        Self { movable, assignment, rng: Rng::default(), orderer: Orderer::default(), deadline }
    }

    pub fn is_spent(&self) -> bool {
        self.assignment.work() >= self.deadline
    }

    pub fn patience(&self) -> usize {
        (PATIENCE.0 * self.movable).max(PATIENCE.1)
    }

    fn style(&mut self) -> Style {
        if self.movable <= FEW_GUESTS && self.rng.chance(0.5) {
            Style::WILD
        } else {
            Style::random(&mut self.rng)
        }
    }

    /// Finds a place for each lifted guest, with as few moves as it can.
    pub fn house(&mut self, homeless: Vec<usize>) -> Result<(), Miss> {
        proof::check(&self.assignment, &homeless)?;
        self.first_answer(&homeless, self.patience()).map_err(|stuck| match stuck {
            Some(guest) => {
                let name = self.assignment.eligibility.pod(guest).title();
                Miss::unproven(format_args!(
                    "no host was found for {name} ({})",
                    proof::misfits(&self.assignment, guest)
                ))
                .blaming(self.assignment.guests[guest].pod)
            }
            None => Miss::unproven("there is too little free room to make the moves one after another"),
        })?;
        self.improve(self.patience());
        Ok(())
    }

    /// The error is the largest guest for which some try found no place.
    pub fn first_answer(&mut self, homeless: &[usize], tries: usize) -> Result<(), Option<usize>> {
        let (start, mut stuck) = (self.assignment.checkpoint(), None::<usize>);
        for attempt in 0..tries {
            let style = if attempt == 0 { Style::PLAIN } else { self.style() };
            match settle(&mut self.assignment, homeless, (style, &mut self.rng), usize::MAX) {
                Ok(()) if self.orderer.order(&self.assignment).is_some() => return Ok(()),
                Err(Setback::Stuck(guest)) => {
                    let bulk = |guest: usize| self.assignment.guests[guest].bulk;
                    stuck = stuck.filter(|stuck| bulk(*stuck) >= bulk(guest)).or(Some(guest));
                }
                _ => {}
            }
            self.assignment.rollback(start);
            if self.is_spent() {
                break;
            }
        }
        // One that has a place to go to at once is not what stands in the way.
        let assignment = &self.assignment;
        let has_gap = |guest| {
            (0..assignment.hosts.len())
                .any(|host| assignment.has_room(guest, host) && assignment.admits(guest, host))
        };
        let without_gap = homeless.iter().copied().filter(|guest| !has_gap(*guest));
        let largest =
            without_gap.max_by(|a, b| assignment.guests[*a].bulk.total_cmp(&assignment.guests[*b].bulk));
        Err(stuck.map(|stuck| largest.unwrap_or(stuck)))
    }

    /// The assignment must hold an answer, and ends with the best that was seen.
    pub fn improve(&mut self, patience: usize) {
        let start = self.assignment.checkpoint();
        let fewest =
            self.assignment.moved().iter().filter(|guest| self.assignment.must_move(**guest)).count();
        let (mut best, mut saved, mut fruitless) = (self.assignment.cost(), self.assignment.save(), 0);
        while fruitless < if best.moves == fewest { patience.min(PATIENCE_AT_BEST) } else { patience }
            && !self.is_spent()
        {
            fruitless += 1;
            let (before, moves) = (self.assignment.checkpoint(), self.assignment.moved().len());
            let most = if self.rng.chance(WANDERING) { best.moves + 1 } else { moves };
            let (homeless, style) = (self.take_back(), self.style());
            let is_answer = settle(&mut self.assignment, &homeless, (style, &mut self.rng), most + 1).is_ok()
                && {
                    self.send_home();
                    self.assignment.moved().len() <= most && self.orderer.order(&self.assignment).is_some()
                };
            if !is_answer {
                self.assignment.rollback(before);
            } else if let Some(cost) = Some(self.assignment.cost()).filter(|cost| *cost < best) {
                fruitless = if cost.moves < best.moves { 0 } else { fruitless };
                (best, saved) = (cost, self.assignment.save());
            }
        }
        self.assignment.rollback(start);
        self.assignment.restore(&saved);
    }

    /// Lifts the guests that have arrived on a few hosts, sends home those that then can go, and returns the rest.
    fn take_back(&mut self) -> Vec<usize> {
        let Self { assignment, rng, .. } = self;
        let moved = assignment.moved().to_vec();
        let optional: Vec<usize> =
            moved.iter().copied().filter(|guest| !assignment.must_move(*guest)).collect();
        assignment.spend(2 * moved.len());
        // Where a guest gave way, a move may be saved.
        let mut hosts = Vec::from_iter(rng.pick(&optional).and_then(|guest| assignment.guests[guest].home));
        for _ in 0..(rng.share().powi(2) * 12.0) as usize + 1 {
            hosts.extend(match rng.chance(0.3) {
                true => rng.pick(&optional).and_then(|guest| assignment.guests[guest].home),
                false => rng.pick(&moved).and_then(|guest| assignment.guests[guest].at),
            });
        }
        let (mut lifted, homing) = (Vec::new(), if rng.chance(0.6) { 1.0 } else { 0.6 });
        while let Some(host) = hosts.pop() {
            for guest in assignment.hosts[host].guests.clone() {
                if assignment.guests[guest].has_moved() {
                    assignment.place(guest, None);
                    lifted.push(guest);
                }
            }
            for guest in assignment.hosts[host].natives.clone() {
                let at = assignment.guests[guest].at;
                if at != Some(host) && rng.chance(homing) && can_go_home(assignment, guest) {
                    assignment.place(guest, Some(host));
                    // Others may have given way to it there.
                    let gave_way =
                        |at: &usize| optional.iter().any(|other| assignment.guests[*other].home == Some(*at));
                    hosts.extend(at.filter(gave_way));
                }
            }
        }
        lifted.retain(|guest| assignment.guests[*guest].at.is_none());
        lifted
    }

    /// Takes back the moves that turn out not to be needed.
    pub fn send_home(&mut self) {
        self.assignment.spend(self.assignment.moved().len());
        while let Some(&guest) =
            self.assignment.moved().iter().find(|guest| can_go_home(&self.assignment, **guest))
        {
            self.assignment.place(guest, self.assignment.guests[guest].home);
        }
    }
}

fn can_go_home(assignment: &Assignment<'_, '_>, guest: usize) -> bool {
    assignment.guests[guest]
        .home
        .is_some_and(|home| assignment.has_room(guest, home) && assignment.admits(guest, home))
}
