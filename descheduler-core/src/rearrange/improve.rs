//! Finds a first answer, and then betters it by taking parts of it back and settling those again.

use super::{
    Effort, Miss,
    board::Board,
    dice::Dice,
    name_of,
    order::Orderer,
    proof,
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

pub(super) struct Search<'l, 'a> {
    pub board: Board<'l, 'a>,
    pub dice: Dice,
    pub orderer: Orderer,
    /// The work at which it stops.
    pub deadline: u64,
    /// How many guests can move.
    movable: usize,
}

impl<'l, 'a> Search<'l, 'a> {
    pub fn new(board: Board<'l, 'a>, Effort(looks): Effort) -> Self {
        let deadline = looks / (1 + board.guests.len() / CACHED_GUESTS).min(3) as u64;
        let movable = board.hosts.iter().map(|host| host.natives.len()).sum();
        Self { movable, board, dice: Dice::default(), orderer: Orderer::default(), deadline }
    }

    pub fn is_spent(&self) -> bool {
        self.board.work() >= self.deadline
    }

    pub fn patience(&self) -> usize {
        (PATIENCE.0 * self.movable).max(PATIENCE.1)
    }

    fn style(&mut self) -> Style {
        if self.movable <= FEW_GUESTS && self.dice.chance(0.5) {
            Style::WILD
        } else {
            Style::random(&mut self.dice)
        }
    }

    /// Finds a place for each lifted guest, with as few moves as it can.
    pub fn house(&mut self, homeless: Vec<usize>) -> Result<(), Miss> {
        proof::check(&self.board, &homeless)?;
        self.first_answer(&homeless, self.patience()).map_err(|stuck| match stuck {
            Some(guest) => {
                let name = name_of(self.board.welcome.pod(guest));
                Miss::unproven(format_args!(
                    "no room could be made for {name} ({})",
                    proof::misfits(&self.board, guest)
                ))
                .blaming(self.board.guests[guest].pod)
            }
            None => Miss::unproven("there is too little free room to make the moves one after another"),
        })?;
        self.improve(self.patience());
        Ok(())
    }

    /// The error is the largest guest for which some try found no place.
    pub fn first_answer(&mut self, homeless: &[usize], tries: usize) -> Result<(), Option<usize>> {
        let (start, mut stuck) = (self.board.checkpoint(), None::<usize>);
        for attempt in 0..tries {
            let style = if attempt == 0 { Style::PLAIN } else { self.style() };
            match settle(&mut self.board, homeless, (style, &mut self.dice), usize::MAX) {
                Ok(()) if self.orderer.order(&self.board).is_some() => return Ok(()),
                Err(Setback::Stuck(guest)) => {
                    let bulk = |guest: usize| self.board.guests[guest].bulk;
                    stuck = stuck.filter(|stuck| bulk(*stuck) >= bulk(guest)).or(Some(guest));
                }
                _ => {}
            }
            self.board.rollback(start);
            if self.is_spent() {
                break;
            }
        }
        // One that has a place to go to at once is not what stands in the way.
        let board = &self.board;
        let has_gap = |guest| {
            (0..board.hosts.len()).any(|host| board.has_room(guest, host) && board.admits(guest, host))
        };
        let without_gap = homeless.iter().copied().filter(|guest| !has_gap(*guest));
        let largest = without_gap.max_by(|a, b| board.guests[*a].bulk.total_cmp(&board.guests[*b].bulk));
        Err(stuck.map(|stuck| largest.unwrap_or(stuck)))
    }

    /// The board must hold an answer, and ends with the best that was seen.
    pub fn improve(&mut self, patience: usize) {
        let start = self.board.checkpoint();
        let fewest = self.board.moved().iter().filter(|guest| self.board.must_move(**guest)).count();
        let (mut best, mut saved, mut fruitless) = (self.board.score(), self.board.save(), 0);
        while fruitless < if best.moves == fewest { patience.min(PATIENCE_AT_BEST) } else { patience }
            && !self.is_spent()
        {
            fruitless += 1;
            let (before, moves) = (self.board.checkpoint(), self.board.moved().len());
            let most = if self.dice.chance(WANDERING) { best.moves + 1 } else { moves };
            let (homeless, style) = (self.take_back(), self.style());
            let is_answer = settle(&mut self.board, &homeless, (style, &mut self.dice), most + 1).is_ok()
                && {
                    self.send_home();
                    self.board.moved().len() <= most && self.orderer.order(&self.board).is_some()
                };
            if !is_answer {
                self.board.rollback(before);
            } else if let Some(score) = Some(self.board.score()).filter(|score| *score < best) {
                fruitless = if score.moves < best.moves { 0 } else { fruitless };
                (best, saved) = (score, self.board.save());
            }
        }
        self.board.rollback(start);
        self.board.restore(&saved);
    }

    /// Lifts the guests that have arrived on a few hosts, sends home those that then can go, and returns the rest.
    fn take_back(&mut self) -> Vec<usize> {
        let Self { board, dice, .. } = self;
        let moved = board.moved().to_vec();
        let optional: Vec<usize> = moved.iter().copied().filter(|guest| !board.must_move(*guest)).collect();
        board.spend(2 * moved.len());
        // Where a guest gave way, a move may be saved.
        let mut hosts = Vec::from_iter(dice.pick(&optional).and_then(|guest| board.guests[guest].home));
        for _ in 0..(dice.share().powi(2) * 12.0) as usize + 1 {
            hosts.extend(match dice.chance(0.3) {
                true => dice.pick(&optional).and_then(|guest| board.guests[guest].home),
                false => dice.pick(&moved).and_then(|guest| board.guests[guest].at),
            });
        }
        let (mut lifted, homing) = (Vec::new(), if dice.chance(0.6) { 1.0 } else { 0.6 });
        while let Some(host) = hosts.pop() {
            for guest in board.hosts[host].guests.clone() {
                if board.guests[guest].has_moved() {
                    board.place(guest, None);
                    lifted.push(guest);
                }
            }
            for guest in board.hosts[host].natives.clone() {
                let at = board.guests[guest].at;
                if at != Some(host) && dice.chance(homing) && can_go_home(board, guest) {
                    board.place(guest, Some(host));
                    // Others may have given way to it there.
                    let gave_way =
                        |at: &usize| optional.iter().any(|other| board.guests[*other].home == Some(*at));
                    hosts.extend(at.filter(gave_way));
                }
            }
        }
        lifted.retain(|guest| board.guests[*guest].at.is_none());
        lifted
    }

    /// Takes back the moves that turn out not to be needed.
    pub fn send_home(&mut self) {
        self.board.spend(self.board.moved().len());
        while let Some(&guest) = self.board.moved().iter().find(|guest| can_go_home(&self.board, **guest)) {
            self.board.place(guest, self.board.guests[guest].home);
        }
    }
}

fn can_go_home(board: &Board<'_, '_>, guest: usize) -> bool {
    board.guests[guest].home.is_some_and(|home| board.has_room(guest, home) && board.admits(guest, home))
}
