//! Every node's score by load for one size of pod, kept so that the best are found without reading the rest.

use crate::layout::NodeId;

const WORD: usize = u64::BITS as usize;

pub(super) struct Scores {
    /// `None` where there is no room.
    by_node: Vec<Option<u16>>,
    by_score: Vec<NodeSet>,
    without_room: NodeSet,
}

impl Scores {
    pub fn new(by_node: Vec<Option<u16>>) -> Self {
        let mut scores = Self { by_node, by_score: Vec::new(), without_room: NodeSet::default() };
        for index in 0..scores.by_node.len() {
            scores.nodes_with(scores.by_node[index]).insert(NodeId::at(index));
        }
        scores
    }

    pub fn of(&self, node: NodeId) -> Option<u16> {
        self.by_node[node.index()]
    }

    pub fn set(&mut self, node: NodeId, score: Option<u16>) {
        let before = std::mem::replace(&mut self.by_node[node.index()], score);
        self.nodes_with(before).remove(node);
        self.nodes_with(score).insert(node);
    }

    /// The nodes that have room, in sets of equal score, the highest first.
    pub fn tiers(&self) -> impl Iterator<Item = &NodeSet> {
        self.by_score.iter().rev().filter(|tier| tier.len > 0)
    }

    pub fn without_room(&self) -> &NodeSet {
        &self.without_room
    }

    fn nodes_with(&mut self, score: Option<u16>) -> &mut NodeSet {
        let Some(score) = score.map(usize::from) else { return &mut self.without_room };
        if self.by_score.len() <= score {
            self.by_score.resize_with(score + 1, NodeSet::default);
        }
        &mut self.by_score[score]
    }
}

/// A bit for each node.
#[derive(Default)]
pub(super) struct NodeSet {
    words: Vec<u64>,
    len: usize,
}

impl NodeSet {
    fn insert(&mut self, node: NodeId) {
        let word = node.index() / WORD;
        if self.words.len() <= word {
            self.words.resize(word + 1, 0);
        }
        self.words[word] |= 1 << (node.index() % WORD);
        self.len += 1;
    }

    fn remove(&mut self, node: NodeId) {
        self.words[node.index() / WORD] &= !(1 << (node.index() % WORD));
        self.len -= 1;
    }

    /// By name.
    pub fn for_each(&self, mut visit: impl FnMut(NodeId)) {
        for (index, mut word) in self.words.iter().copied().enumerate() {
            while word != 0 {
                visit(NodeId::at(index * WORD + word.trailing_zeros() as usize));
                word &= word - 1;
            }
        }
    }
}
