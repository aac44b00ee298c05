//! Checks, makes and follows a saved plan's moves, through the same guards as the workload.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use descheduler_core::{
    Input,
    history::History,
    model::{Cluster, Kind},
    plan::Move,
    policy::Policy,
    usage::Usage,
    verify,
};
use descheduler_runtime::shutdown;
use jiff::{SignedDuration, Timestamp};
use tokio::time::{sleep, timeout};

use super::{State, Step};
use crate::{
    act::{Actor, Answer, Guards, Obstacle},
    api::Throttle,
    commands::{
        live::Live,
        misplaced::{Misplaced, PREFER_NO_EVICTION},
        output::{Console, count},
        report,
    },
    tell::{Events, Metrics, Teller},
    watch::{self, View},
};

const FOLLOWING_PERIOD: Duration = Duration::from_millis(250);

pub struct Session<'a> {
    live: &'a Live<'a>,
    policy: &'a Policy,
    console: &'a Console,
    view: View,
    misplaced: Misplaced,
    /// No check reads usage: the strategies have had their say.
    usage: Usage,
    history: History,
}

/// The moment at which moves are verified together.
struct Moment {
    cluster: Cluster,
    history: History,
    now: Timestamp,
}

impl<'a> Session<'a> {
    pub async fn open(
        live: &'a Live<'a>,
        policy: &'a Policy,
        history: History,
        console: &'a Console,
    ) -> Result<Self> {
        console.working("Reading the cluster");
        let mut view = View::new(&live.config, watch::DEFAULT_MAX_AGE, Arc::default())?;
        view.follow(Kind::ALL.iter().copied()).await;
        let misplaced = live.misplaced(&view.last_seen(), |_| {}).await;
        Ok(Self { live, policy, console, view, misplaced, usage: Usage::default(), history })
    }

    /// Skips the steps that no longer hold.
    pub fn check(&mut self, steps: &mut [Step]) -> Result<()> {
        let moment = self.moment()?;
        self.verify(&moment, steps);
        for vm in steps.iter().filter(|step| step.state == State::Holds).filter_map(|step| step.planned.vm())
        {
            if self.misplaced.of(&vm).is_some_and(|it| it.annotations.contains(&PREFER_NO_EVICTION)) {
                self.console.warn(report::unprotected(&vm));
            }
        }
        Ok(())
    }

    /// Makes the moves that hold and follows them for up to `wait`. Returns whether a signal cut that short.
    pub async fn carry_out(mut self, steps: &mut [Step], wait: Duration, patience: Duration) -> Result<bool> {
        let (stop, client) = (shutdown::on_signal()?, &self.live.client);
        let mut actor = Actor::new(client.clone(), Throttle::default(), stop.clone());
        let events = Events::start(client.clone(), Throttle::default());
        let mut teller = Teller::new(Arc::new(Metrics::default()), Some(events));
        self.make(steps, &mut actor, &mut teller).await?;
        if !wait.is_zero() {
            let patience = SignedDuration::try_from(patience).unwrap_or(SignedDuration::MAX);
            stop.run_until_cancelled(timeout(wait, self.follow(steps, &actor, patience))).await;
        }
        teller.flush().await;
        Ok(stop.is_cancelled())
    }

    fn moment(&mut self) -> Result<Moment> {
        let (cluster, now) =
            (self.view.snapshot().map_err(|pause| anyhow!(pause.message))?, Timestamp::now());
        self.history.observe(&cluster, now);
        Ok(Moment { cluster, history: self.history.clone(), now })
    }

    /// The moves already made are verified too, so that they use up their caps, budgets and room.
    fn verify(&self, moment: &Moment, steps: &mut [Step]) {
        let counts = |step: &&mut Step| !matches!(step.state, State::Skipped(_) | State::Refused(_));
        let steps: Vec<&mut Step> = steps.iter_mut().filter(counts).collect();
        let moves: Vec<Move> = steps.iter().map(|step| step.planned.clone()).collect();
        let input = Input::new(self.policy, &moment.cluster, &self.usage, &moment.history, moment.now);
        let profiles = &self.policy.document().profiles;
        for (step, verdict) in steps.into_iter().zip(verify(&input, &moves)) {
            match verdict {
                _ if step.state != State::Holds => {}
                Err(reason) => step.state = State::Skipped(reason.to_string()),
                // No filter would have been asked.
                Ok(()) if profiles.iter().all(|profile| *profile.name != *step.planned.profile) => {
                    step.state =
                        State::Skipped(format!("the policy has no profile {}", step.planned.profile));
                }
                Ok(()) => {}
            }
        }
    }

    async fn make(&mut self, steps: &mut [Step], actor: &mut Actor, teller: &mut Teller) -> Result<()> {
        // The question may have stood for a long time.
        let moment = self.moment()?;
        self.verify(&moment, steps);
        let (mut halt, total) = (None, steps.len());
        for index in 0..total {
            self.console.working(format_args!("Starting move {} of {total}", index + 1));
            let step = &mut steps[index];
            if step.state != State::Holds {
                self.console.note(report::progress(step));
                continue;
            }
            let (view, policy, usage, history) = (&self.view, self.policy, &self.usage, &self.history);
            let permit = || halt.clone().map_or(Ok(()), Err);
            let guards =
                Guards { view, planned_on: &moment.cluster, policy, usage, history, permit: &permit };
            step.state = match actor.carry_out(&step.planned, &guards, async |_, _| ()).await {
                Err(Obstacle::Stale(reason)) => State::Skipped(reason.to_string()),
                Err(Obstacle::Halt(why)) => State::Skipped(halt.insert(why).clone()),
                Ok(attempt) => {
                    teller.attempted(&step.planned, &attempt, policy);
                    let state = state_after(&step.planned, &attempt.answer);
                    if state == State::Begun {
                        attempt.record(&step.planned, &moment.cluster, &mut self.history);
                    }
                    state
                }
            };
            self.console.note(report::progress(step));
            if halt.is_none() && matches!(step.state, State::Skipped(_) | State::Refused(_)) {
                // Later moves may have counted on the room that this one would free.
                self.verify(&moment, steps);
            }
        }
        Ok(())
    }

    async fn follow(&mut self, steps: &mut [Step], actor: &Actor, patience: SignedDuration) {
        let mut uncancellable = Vec::new();
        loop {
            // History is bounded, so it may have let go of the first of very many moves.
            let is_followed = |step: &&Step| {
                let mut pending = self.history.records().iter().filter(|record| record.outcome.is_pending());
                step.state == State::Begun && pending.any(|record| record.made.uid == step.planned.uid)
            };
            match steps.iter().filter(is_followed).count() {
                0 => return,
                left => self.console.working(format_args!("Waiting for {} to end", count(left, "move"))),
            }
            sleep(FOLLOWING_PERIOD).await;
            let (Ok(cluster), now) = (self.view.snapshot(), Timestamp::now()) else { continue };
            let mut ended = self.history.observe(&cluster, now);
            let ours =
                |uid: &str| steps.iter().position(|it| it.state == State::Begun && *it.planned.uid == *uid);
            for stuck in self.history.stuck(&cluster, now, patience) {
                let uid = &stuck.record.made.uid;
                if ours(uid).is_none() || uncancellable.contains(uid) {
                    continue;
                }
                match actor.cancel(&stuck).await {
                    Ok(()) => ended.extend(self.history.failed(
                        uid,
                        &format!("{}, so it was cancelled", stuck.why),
                        now,
                    )),
                    Err(error) => {
                        self.console
                            .warn(format_args!("Cannot cancel the stuck migration of {}: {error}", stuck.vm));
                        uncancellable.push(uid.clone());
                    }
                }
            }
            let ended: Vec<_> =
                ended.iter().filter_map(|it| Some((ours(&it.made.uid)?, &it.outcome))).collect();
            for (index, outcome) in ended {
                steps[index].state = outcome.into();
                self.console.note(report::progress(&steps[index]));
            }
        }
    }
}

fn state_after(planned: &Move, answer: &Answer) -> State {
    match answer {
        Answer::Refused(why) => State::Refused(why.clone()),
        Answer::AlreadyMoving => State::Skipped("it is already moving".to_owned()),
        Answer::Evicted if planned.finished || &*planned.workload.kind == "Pod" => State::Removed,
        Answer::Evicted | Answer::Migrating | Answer::Unknown(_) => State::Begun,
    }
}
