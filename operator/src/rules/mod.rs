//! Recording rules, alerts and the dashboard.
