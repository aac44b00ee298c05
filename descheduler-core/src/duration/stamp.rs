//! Times in a policy or a resource, where no local zone is known.

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, de::Error};

/// For `deserialize_with`. A date alone could mean its start or its end, in any zone.
pub(crate) fn optional<'de, D: Deserializer<'de>, T: From<Timestamp>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    let Some(text) = Option::<String>::deserialize(from)? else { return Ok(None) };
    match text.parse::<Timestamp>() {
        Ok(time) => Ok(Some(time.into())),
        Err(_) => Err(D::Error::custom(format_args!(
            "{text:?} is not a date with a time and an offset; write one such as 2027-01-04T00:00:00+01:00"
        ))),
    }
}
