//! The limit on our rate of writes.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// A token bucket. Callers wait on it *before* their last checks, so nothing stands between those
/// checks and the request.
#[derive(Clone, Debug)]
pub struct Throttle {
    /// What one request costs.
    period: Duration,
    /// How far into debt a burst may run.
    credit: Duration,
    paid_until: Instant,
}

impl Throttle {
    /// As in client-go, zero means the default and a negative rate no limit.
    pub fn new(per_second: f32, burst: u32) -> Self {
        let per_second = if per_second == 0.0 { 5.0 } else { f64::from(per_second) };
        let burst = if burst == 0 { 10 } else { burst };
        let period = Duration::try_from_secs_f64((1.0 / per_second).clamp(0.0, 3600.0)).unwrap_or_default();
        Self { period, credit: period * (burst - 1), paid_until: Instant::now() }
    }

    pub async fn wait(&mut self) {
        self.ready().await;
        self.take();
    }

    /// Waits until a request may be made, and leaves its token for [`Self::take`].
    pub async fn ready(&self) {
        let now = Instant::now();
        let delay = self.clone().reserve(now);
        if !delay.is_zero() {
            sleep_until(now + delay).await;
        }
    }

    pub fn take(&mut self) {
        self.reserve(Instant::now());
    }

    fn reserve(&mut self, now: Instant) -> Duration {
        let debt = self.paid_until.saturating_duration_since(now);
        self.paid_until = now + debt + self.period;
        debt.saturating_sub(self.credit)
    }
}

impl Default for Throttle {
    fn default() -> Self {
        Self::new(0.0, 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delays(mut throttle: Throttle, seconds: &[u64]) -> Vec<u128> {
        let start = Instant::now();
        seconds.iter().map(|&at| throttle.reserve(start + Duration::from_secs(at)).as_millis()).collect()
    }

    #[test]
    fn a_burst_is_free_and_idleness_earns_no_more_than_one() {
        assert_eq!(delays(Throttle::new(2.0, 2), &[0, 0, 0, 0, 60, 60, 60]), [0, 0, 500, 1000, 0, 0, 500]);
    }

    #[test]
    fn a_negative_rate_is_no_limit() {
        assert_eq!(delays(Throttle::new(-1.0, 1), &[0, 0, 0]), [0, 0, 0]);
    }
}
