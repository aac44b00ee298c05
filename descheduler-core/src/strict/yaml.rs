//! Limits on YAML. A few aliases can stand for gigabytes and thousands for very little, so it is the size of
//! what they expand to that is limited, and not their number.

use serde_saphyr::{Error, Options, UserMessageFormatter, budget::BudgetBreach};

pub const MAX_DEPTH: usize = 64;

const MIB: usize = 1 << 20;
/// As a tree, these take up to 250 MiB. A list or mapping counts twice, for its start and its end.
const SPARE_VALUES: usize = 1_000_000;

/// For a policy or a manifest, of which there is little even when expanded.
pub fn small() -> Options {
    let mut options = limited(8 * MIB, SPARE_VALUES / 10, SPARE_VALUES / 10);
    if let Some(budget) = &mut options.budget {
        budget.max_nodes = 250_000;
    }
    options
}

/// For a dump, a plan or usage of `length` bytes. Aliases may add in proportion to that.
pub fn large(length: usize) -> Options {
    let mut options =
        limited(expanded_bytes(length), SPARE_VALUES + length / 2, SPARE_VALUES / 10 + length / 2);
    options.strict_booleans = true;
    options
}

/// The most text that a large file of `length` bytes may stand for.
pub fn expanded_bytes(length: usize) -> usize {
    length.saturating_mul(4).saturating_add(64 * MIB)
}

fn limited(text_bytes: usize, repeated_values: usize, anchored_values: usize) -> Options {
    serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_total_scalar_bytes: text_bytes,
            max_recorded_anchor_events: anchored_values,
            max_depth: MAX_DEPTH,
            max_reader_input_bytes: None,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_documents: usize::MAX,
            max_aliases: usize::MAX,
            max_anchors: usize::MAX,
            max_merge_keys: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: repeated_values },
    }
}

pub const EXPANDS_TOO_FAR: &str =
    "its anchors and aliases expand to too much; write the values out, or use JSON";

pub fn describe(error: &Error) -> String {
    if expands_too_far(error) {
        let place = error.location().map(|at| format!(" (at line {})", at.line())).unwrap_or_default();
        return format!("{EXPANDS_TOO_FAR}{place}");
    }
    error.without_snippet().render_with_formatter(&UserMessageFormatter)
}

fn expands_too_far(error: &Error) -> bool {
    use BudgetBreach::{RecordedAnchorBytes, RecordedAnchorEvents, ScalarBytes};
    match error {
        Error::AliasError { error, .. } | Error::WithSnippet { error, .. } => expands_too_far(error),
        Error::Budget { breach, .. } => {
            matches!(breach, ScalarBytes { .. } | RecordedAnchorEvents { .. } | RecordedAnchorBytes { .. })
        }
        other => matches!(other, Error::AliasReplayLimitExceeded { .. }),
    }
}
