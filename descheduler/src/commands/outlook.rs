//! `descheduler plan --cycles`, which holds one cycle's plan at a time.

use anyhow::Result;
use descheduler_core::{preview::look_ahead_each, resource::Spec};
use jiff::SignedDuration;

use super::{
    output::{Console, Presentation, Series},
    plan::narrow,
    report::Outlook,
    situation::Situation,
};

/// Nobody reads more, and a rule of age can make a million.
const MOST_LISTED: usize = 10_000;

pub fn show(
    situation: &Situation,
    cycles: usize,
    namespace: Option<&str>,
    presentation: &Presentation,
    console: &Console,
) -> Result<()> {
    let usual = SignedDuration::from_secs(Spec::default().interval_seconds().into());
    let interval = situation.settings.interval.unwrap_or(usual);
    let mut data = presentation.data().map(|format| Series::new(console, format, "plans"));
    let mut outlook =
        Outlook::listing(if presentation.shows_all() && data.is_none() { usize::MAX } else { MOST_LISTED });
    let mut elsewhere = 0;
    let ending = look_ahead_each(&situation.input(), cycles, interval, |mut plan| {
        elsewhere += narrow(&mut plan, namespace);
        let printed = data.as_mut().map_or(Ok(()), |data| data.push(&plan));
        outlook.add(plan);
        printed
    })?;
    let page = || outlook.page(situation, ending, interval).narrowed(namespace, elsewhere);
    match data {
        Some(data) => {
            data.finish("ending", &ending)?;
            console.warn_of(page());
            Ok(())
        }
        None => console.present(presentation, &(), page),
    }
}
