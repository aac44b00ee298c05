//! What both binaries need to run in a pod.
