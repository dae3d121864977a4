//! A rule's result, computed in the clear from the same keys as in the protocol.

use rayon::prelude::*;

use super::codec::Block;
use super::{Codec, Definition, Input};
use crate::encoding::{BLOCK, first_error};
use crate::noise::Noise;
use crate::{InputError, Inputs, Layout, Update};

/// Every update must have the layout.
pub fn plain(rule: &dyn Definition, layout: &Layout, inputs: Inputs) -> Result<Update, InputError> {
    let parties: Vec<Input> =
        inputs.updates.par_iter().map(|update| Input::new(rule, update.clone())).collect();
    // Deriving an id takes a pass over all inputs, and only the coins depend on it.
    let id = if rule.reduction().as_search().is_some_and(|search| search.has_phantom(0)) {
        inputs.id()
    } else {
        String::new()
    };
    let codec = Codec { rule, layout, base: inputs.base, coins: &Noise::coins(&id, layout, inputs.base) };

    let compute = |(&block, out): (&Block, &mut [u8])| {
        let keys_of = |party: usize, keys: &mut [u64]| {
            codec.encode(&parties[party], block, keys).map_err(|error| error.of_party(party))
        };
        let outcome = &mut [0; BLOCK][..block.len];
        rule.reduction().in_the_clear(codec, block, &keys_of, outcome)?;
        codec.decode(block, outcome, parties.len(), out)
    };
    let (blocks, mut result) = (codec.blocks(0..layout.values()), layout.buffers());
    first_error((&blocks, codec.outputs(&blocks, &mut result)).into_par_iter().map(compute))?;
    Ok(layout.fill(result))
}
