//! Keeps one tenant's names out of what another reads.

const OTHER: &str = "a workload of another namespace";

/// `text` for the users of one namespace: without any `namespace/name` of another.
///
/// It works on the text because a plugin's reason or an API server's refusal may name anything.
pub fn for_tenant(text: &str, namespace: &str) -> String {
    let is_in_name = |it: char| it.is_ascii_alphanumeric() || "-._/".contains(it);
    let mut told = String::with_capacity(text.len());
    for piece in text.split_inclusive(|it| !is_in_name(it)) {
        let word = piece.trim_end_matches(|it| !is_in_name(it) || it == '.');
        if !is_foreign_name(word, namespace) {
            told.push_str(piece);
            continue;
        }
        let kind = ["VM ", "pod "].into_iter().find(|kind| told.ends_with(kind));
        told.truncate(told.len() - kind.map_or(0, str::len));
        told.push_str(OTHER);
        told.push_str(&piece[word.len()..]);
    }
    told
}

/// A label's prefix has dots and a unit has capitals, which tells both from a namespace.
fn is_foreign_name(word: &str, own: &str) -> bool {
    let Some((namespace, name)) = word.split_once('/') else { return false };
    !namespace.is_empty()
        && !name.is_empty()
        && namespace != own
        && crate::model::Namespace::is_name(namespace)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_names_of_other_namespaces_are_hidden() {
        for (text, told) in [
            (
                "it makes room for VM bank/db.1, on n1",
                "it makes room for a workload of another namespace, on n1",
            ),
            (
                "breaks (anti-affinity of bank/db).",
                "breaks (anti-affinity of a workload of another namespace).",
            ),
            ("it waits for pod bank/db.", "it waits for a workload of another namespace."),
        ] {
            assert_eq!(for_tenant(text, "shop"), told);
        }
        let harmless = "it shares its kubernetes.io/hostname with shop/db – at 64 MiB/s";
        assert_eq!(for_tenant(harmless, "shop"), harmless);
    }
}
