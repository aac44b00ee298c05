use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};

/// Leaves room for the time.
const MAX_NAME_BYTES: usize = 200;
const MAX_NOTE_BYTES: usize = 1024;
const MAX_REASON_BYTES: usize = 128;

/// What an event says.
pub struct Notice<'a> {
    pub reporter: &'a str,
    pub action: &'a str,
    pub is_warning: bool,
    pub reason: &'a str,
    pub note: &'a str,
}

impl Notice<'_> {
    /// Named as client-go names events, and cut to what the API server accepts.
    pub fn event(&self, regarding: ObjectReference, time: Timestamp) -> Event {
        let subject = cut(regarding.name.as_deref().unwrap_or_default(), MAX_NAME_BYTES);
        let name = format!("{}.{:x}", subject.trim_end_matches(['-', '.']), time.as_nanosecond());
        Event {
            metadata: ObjectMeta { name: Some(name), ..Default::default() },
            event_time: Some(MicroTime(time)),
            type_: Some(if self.is_warning { "Warning" } else { "Normal" }.into()),
            action: Some(self.action.into()),
            reason: Some(cut(self.reason, MAX_REASON_BYTES).into()),
            note: Some(cut(self.note, MAX_NOTE_BYTES).into()),
            regarding: Some(regarding),
            reporting_controller: Some(self.reporter.into()),
            reporting_instance: Some(self.reporter.into()),
            ..Default::default()
        }
    }
}

fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
