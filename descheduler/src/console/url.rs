//! The console's addresses, and the fields of a query or a form.

use descheduler_core::model::Key;

use crate::api::escape;

#[derive(Clone, Default)]
pub struct Fields(Vec<(String, String)>);

impl Fields {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().collect())
    }

    /// Empty if it is absent.
    pub fn get(&self, name: &str) -> &str {
        self.0.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value.trim())
    }

    pub fn has(&self, name: &str) -> bool {
        !self.get(name).is_empty()
    }

    /// Whether a switch is on. Anything but a plain yes leaves it off.
    pub fn is_on(&self, name: &str) -> bool {
        ["on", "true", "yes", "1"].iter().any(|yes| self.get(name).eq_ignore_ascii_case(yes))
    }

    /// An empty value takes the field away.
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.0.retain(|(key, _)| key != name);
        self.0.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn url(&self, path: &str) -> String {
        let given = self.0.iter().filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
        if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
    }
}

pub fn host(name: &str) -> String {
    format!("/hosts/{}", escape(name))
}

pub fn vm(key: &Key) -> String {
    format!("/vms/{}/{}", escape(&key.namespace), escape(&key.name))
}

pub fn segments(path: &str) -> Vec<String> {
    let unescape = |segment: &str| Fields::parse(format!("s={segment}").as_bytes()).get("s").to_owned();
    path.split('/').filter(|segment| !segment.is_empty()).map(unescape).collect()
}

/// `wanted` if it leads to a page of ours, and else the first page.
pub fn own(wanted: &str) -> &str {
    let is_plain = wanted.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if is_plain && wanted.starts_with('/') && !wanted.starts_with("//") { wanted } else { "/" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_comes_back_from_its_address() {
        let key = Key::new("a b", "c/d?e&f=\"g\"");
        assert_eq!(segments(&vm(&key)), ["vms", &key.namespace, &key.name]);
    }

    #[test]
    fn a_redirect_never_leaves_the_console() {
        assert_eq!(own("/vms?q=db"), "/vms?q=db");
        for elsewhere in ["//example.com", "/\\example.com", "https://example.com", "/\t/example.com", ""] {
            assert_eq!(own(elsewhere), "/");
        }
    }
}
