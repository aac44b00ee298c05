//! Finds the selectors that may match a pod, without trying them all.

use foldhash::HashMap;

use crate::model::{Pod, Requirement, Selector};

pub(super) type Label<'a> = (&'a str, &'a str);
/// A namespace and a label. `None` stands for any.
type Bucket<'a> = (Option<&'a str>, Option<Label<'a>>);

/// Things with a selector, each filed under a label that a pod must have to match it.
pub(crate) struct SelectorIndex<'a, T> {
    things: Vec<T>,
    buckets: HashMap<Bucket<'a>, Vec<usize>>,
}

impl<'a, T: Copy> SelectorIndex<'a, T> {
    /// `reach` gives a thing's selector with each namespace that it applies in, or with `None` for any.
    pub fn new<Reach>(things: Vec<T>, reach: impl Fn(T) -> Reach) -> Self
    where
        Reach: Iterator<Item = (Option<&'a str>, &'a Selector)>,
    {
        let mut mentions = HashMap::<Bucket<'a>, usize>::default();
        for (namespace, selector) in things.iter().flat_map(|thing| reach(*thing)) {
            for label in selector.anchors().flat_map(labels_of) {
                *mentions.entry((namespace, Some(label))).or_default() += 1;
            }
        }
        let mut buckets = HashMap::<_, Vec<_>>::default();
        for (number, thing) in things.iter().enumerate() {
            for (namespace, selector) in reach(*thing) {
                let mut file = |label| buckets.entry((namespace, label)).or_default().push(number);
                // All the apps of a chart share some labels, which would tell none of them apart.
                let crowd = |anchor: &&'a Requirement| {
                    labels_of(anchor)
                        .filter_map(|label| mentions.get(&(namespace, Some(label))))
                        .sum::<usize>()
                };
                match selector.anchors().min_by_key(crowd) {
                    Some(anchor) => labels_of(anchor).map(Some).for_each(file),
                    None => file(None),
                }
            }
        }
        Self { things, buckets }
    }

    /// All that match the pod and some that do not, in the order in which they were given.
    pub fn candidates(&self, pod: &Pod) -> Vec<T> {
        let (index, mut numbers): (&HashMap<Bucket<'_>, _>, Vec<usize>) = (&self.buckets, Vec::new());
        if !index.is_empty() {
            for label in pod.labels.iter().map(|(key, value)| Some((&**key, &**value))).chain([None]) {
                let buckets = [(Some(&*pod.key.namespace), label), (None, label)];
                numbers.extend(buckets.iter().filter_map(|bucket| index.get(bucket)).flatten());
            }
        }
        numbers.sort_unstable();
        numbers.dedup();
        numbers.into_iter().map(|number| self.things[number]).collect()
    }
}

pub(super) fn labels_of(anchor: &Requirement) -> impl Iterator<Item = Label<'_>> {
    anchor.values.iter().map(|value| (&*anchor.key, &**value))
}
