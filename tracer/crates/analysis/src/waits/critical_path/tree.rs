//! Paths as a tree of steps, before they have names.

use foldhash::HashMap;
use tracer_common::State;

use super::key::{Key, NodeId, ROOT};
use super::lanes::Lanes;
use super::tally::{Members, Tally};
use crate::model::StackId;
use crate::model::explanation::{End, LENGTH_CLASSES};

/// Past this many nodes, a path that needs another ends with a reason.
const MAX_NODES: usize = 20_000;

#[derive(Clone)]
pub struct Node {
    pub key: Key,
    pub parent: NodeId,
    pub depth: usize,
    /// The time of the path that ends here, by the class of its episodes' lengths.
    pub own_ns: [u64; LENGTH_CLASSES],
    pub members: Members,
    pub objects: Tally<u64>,
    pub stacks: Tally<StackId>,
    /// By family.
    pub culprits: Tally<u64, Members>,
    /// More of them, by the key of the cgroup.
    pub writeback: Tally<u64>,
    /// Of a queue, by family.
    pub clients: Tally<u64, Members>,
    /// Of a peer, by tag.
    pub calls: Tally<u64>,
    /// Of a queue: the living threads that have read from its address.
    pub workers: usize,
}

impl Node {
    pub fn new(key: Key, parent: NodeId, depth: usize) -> Self {
        Self {
            key,
            parent,
            depth,
            own_ns: [0; LENGTH_CLASSES],
            members: Members::default(),
            objects: Tally::default(),
            stacks: Tally::default(),
            culprits: Tally::default(),
            writeback: Tally::default(),
            clients: Tally::default(),
            calls: Tally::default(),
            workers: 0,
        }
    }

    pub fn merge(&mut self, other: &Self) {
        (self.own_ns.iter_mut().zip(other.own_ns)).for_each(|(own, ns)| *own += ns);
        self.members.join(&other.members);
        self.objects.merge(&other.objects, |_, _| {});
        self.stacks.merge(&other.stacks, |_, _| {});
        self.culprits.merge(&other.culprits, Members::join);
        self.workers = self.workers.max(other.workers);
        self.clients.merge(&other.clients, Members::join);
        self.calls.merge(&other.calls, |_, _| {});
        self.writeback.merge(&other.writeback, |_, _| {});
    }
}

/// A node comes after its parent.
pub struct Tree {
    pub nodes: Vec<Node>,
    children: HashMap<(NodeId, Key), NodeId>,
    /// Only in the tree of one of `why`'s episodes.
    pub lanes: Option<Lanes>,
}

impl Default for Tree {
    fn default() -> Self {
        Self {
            nodes: vec![Node::new(Key::new(0, State::DEAD, None, None), ROOT, 0)],
            children: HashMap::default(),
            lanes: None,
        }
    }
}

impl Tree {
    pub fn with_lanes() -> Self {
        Self {
            lanes: Some(Lanes::default()),
            ..Self::default()
        }
    }

    /// The node's key has an `end` if there was no room for the one that was asked for.
    #[inline]
    pub fn child(&mut self, parent: NodeId, mut key: Key) -> NodeId {
        if let Some(&id) = self.children.get(&(parent, key)) {
            return id;
        }
        if self.nodes.len() >= MAX_NODES {
            key = Key::new(0, State::UNKNOWN, None, Some(End::TooMany));
        }
        *self.children.entry((parent, key)).or_insert_with(|| {
            let depth = self.nodes[parent as usize].depth + 1;
            self.nodes.push(Node::new(key, parent, depth));
            self.nodes.len() as NodeId - 1
        })
    }

    pub fn stacks(&self) -> impl Iterator<Item = StackId> {
        let sampled = |node: &Node| Vec::from_iter(node.stacks.ranked().iter().map(|it| it.0));
        (self.nodes.iter()).flat_map(move |node| sampled(node).into_iter().chain([node.key.stack]))
    }

    #[inline]
    pub fn node(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id as usize]
    }
}
