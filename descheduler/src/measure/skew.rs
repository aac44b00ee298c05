//! Takes out of a node's unexplained CPU what is only a matter of timing.
//!
//! A node and its workloads are scraped at different moments, and their rates span different scrapes. So
//! at a sharp change one figure leads the other, and for a step or two the difference looks like load that
//! nothing explains. The peaks of the parts would then add up to more than the node ever carried.

use descheduler_core::usage::Samples;

/// The most of a step by which one figure leads: with a scrape a minute, two of its five minutes.
const MOST_LEAD: f32 = 0.4;

/// Lowers a rest that stands above those next to it, by as much as the change in its workloads can account
/// for. `totals` is all that the node used, and `rests` that less its workloads.
pub fn settle(rests: &mut Samples, totals: &[Option<f32>]) {
    let measured: Vec<_> = rests.iter().zip(totals).map(|(rest, total)| rest.zip(*total)).collect();
    for (step, rest) in rests.iter_mut().enumerate().take(measured.len()) {
        let near = || measured[step.saturating_sub(1)..].iter().take(3 - usize::from(step == 0)).flatten();
        let workloads = || near().map(|(rest, total)| total - rest);
        let change = workloads().fold(f32::MIN, f32::max) - workloads().fold(f32::MAX, f32::min);
        let usual = near().map(|(rest, _)| *rest).fold(f32::MAX, f32::min);
        *rest = rest.map(|rest| usual.max(rest - MOST_LEAD * change));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settled<const N: usize>(workloads: [f32; N], rests: [f32; N]) -> Vec<f32> {
        let totals: Samples = workloads.iter().zip(rests).map(|(used, rest)| Some(used + rest)).collect();
        let mut rests = rests.map(Some).to_vec();
        settle(&mut rests, &totals);
        rests.into_iter().flatten().collect()
    }

    #[test]
    fn a_lead_at_a_rise_and_a_lag_at_a_fall_are_no_load() {
        assert_eq!(settled([0.0, 40.0, 50.0, 50.0], [2.0, 12.0, 2.0, 2.0]), [2.0; 4]);
        assert_eq!(settled([0.0, 0.0, 45.0, 50.0], [2.0, 7.0, 7.0, 2.0]), [2.0; 4]);
        assert_eq!(settled([50.0, 10.0, 0.0], [2.0, 10.0, 2.0]), [2.0; 3]);
        assert_eq!(settled([0.0, 40.0], [2.0, 12.0]), [2.0; 2]);
    }

    #[test]
    fn a_burst_that_the_workloads_do_not_account_for_stays() {
        assert_eq!(settled([30.0; 3], [2.0, 20.0, 2.0]), [2.0, 20.0, 2.0]);
        assert_eq!(settled([30.0, 35.0, 35.0], [2.0, 20.0, 2.0]), [2.0, 18.0, 2.0]);
        assert_eq!(settled([0.0, 0.0, 50.0, 50.0], [9.0; 4]), [9.0; 4]);
    }
}
