//! Prometheus rules. Each function returns one entry of a PrometheusRule's `spec.groups`.

mod load;

pub use load::{psi_alert, recording_rules};
