//! Every decision of the descheduler.
