//! The `KubeDescheduler` resource, and the policy that it means.
