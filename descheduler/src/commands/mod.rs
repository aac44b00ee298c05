//! The commands that an admin runs by hand.
