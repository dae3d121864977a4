//! The Merkle tree with which a dealer commits to all its columns, before the proof's challenges are drawn.

use crate::committee::plan::lengths::path_len;
use crate::crypto::Digest;

/// The hash of a salted column, whose length the plan fixes.
pub(super) fn leaf(salted: &[u8]) -> Digest {
    blake3::hash(salted).into()
}

/// The key keeps nodes apart from leaves.
fn node(pair: [Digest; 2]) -> Digest {
    blake3::keyed_hash(b"hushsum: node of the column tree", pair.as_flattened()).into()
}

/// A tree as a heap: the root is node 1, and node `i` has the children `2i` and `2i + 1`.
pub(super) struct MerkleTree(Vec<Digest>);

impl MerkleTree {
    pub fn new(leaves: &[Digest]) -> Self {
        let width = leaves.len().next_power_of_two();
        let mut nodes = vec![Digest::default(); 2 * width];
        nodes[width..][..leaves.len()].copy_from_slice(leaves);
        (1..width).rev().for_each(|at| nodes[at] = node([nodes[2 * at], nodes[2 * at + 1]]));
        Self(nodes)
    }

    pub fn root(&self) -> Digest {
        self.0[1]
    }

    /// The siblings from a leaf up.
    pub fn path(&self, leaf: usize) -> impl Iterator<Item = &Digest> {
        let width = self.0.len() / 2;
        (0..path_len(width)).map(move |height| &self.0[((width + leaf) >> height) ^ 1])
    }
}

/// The root of the tree that has this leaf at this position.
pub(super) fn root(leaf: Digest, position: usize, path: &[Digest]) -> Digest {
    let up = |hash, (height, &sibling)| {
        node(if position >> height & 1 == 0 { [hash, sibling] } else { [sibling, hash] })
    };
    path.iter().enumerate().fold(leaf, up)
}
