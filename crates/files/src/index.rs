//! The index of a sharded checkpoint: a JSON file that says which shard holds each tensor.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use hushsum::TensorSpec;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::{Fault, folder};

/// A model of a trillion parameters has an index of some 25 MB, with 200,000 tensors in 200 shards.
const MAX_LEN: u64 = 100_000_000;
const MAX_TENSORS: usize = 1_000_000;

/// A shard's name has room for five digits.
const MAX_SHARDS: usize = 99_999;

#[derive(Deserialize)]
pub struct Index {
    weight_map: WeightMap,
}

/// Each tensor's shard. A plain map would keep only the last of two entries with one name.
#[derive(Default)]
struct WeightMap(BTreeMap<String, String>);

impl Index {
    pub fn read(path: &Path) -> Result<Self, Fault> {
        let text = String::from_utf8(folder::read_small(path, MAX_LEN)?).map_err(|_| Fault::NotUtf8)?;
        let index: Self = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(Fault::Index)?;
        let shards = index.shards();
        if shards.len() > MAX_SHARDS {
            return Err(Fault::TooMany { what: "shards", limit: MAX_SHARDS });
        }
        let is_plain = |name: &str| {
            name.len() <= 255 && !name.contains('\\') && Path::new(name).file_name() == Some(name.as_ref())
        };
        if let Some(name) = shards.into_keys().find(|name| !is_plain(name)) {
            return Err(Fault::ShardName(name.chars().take(300).collect()));
        }
        Ok(index)
    }

    /// The name of each shard, and those of its tensors.
    pub fn shards(&self) -> BTreeMap<&str, BTreeSet<&str>> {
        let mut shards = BTreeMap::<_, BTreeSet<_>>::new();
        for (tensor, shard) in &self.weight_map.0 {
            shards.entry(shard.as_str()).or_default().insert(tensor.as_str());
        }
        shards
    }

    /// Checks that a shard holds just the tensors that the index lists for it.
    pub fn check(mut listed: BTreeSet<&str>, found: &[TensorSpec]) -> Result<(), Fault> {
        if let Some(extra) = found.iter().find(|spec| !listed.remove(spec.name.as_str())) {
            return Err(Fault::NotInIndex.in_tensor(&extra.name));
        }
        listed.first().map_or(Ok(()), |missing| Err(Fault::NotInShard.in_tensor(missing)))
    }

    /// The index for these tensors and the names of their shards. Loaders insist on its metadata.
    pub fn text<'a>(tensors: impl Iterator<Item = (&'a TensorSpec, &'a str)> + Clone) -> Vec<u8> {
        let size: usize = tensors.clone().map(|(spec, _)| spec.own_values() * spec.dtype.size()).sum();
        let weight_map: BTreeMap<_, _> = tensors.map(|(spec, shard)| (&spec.name, shard)).collect();
        format!("{:#}\n", serde_json::json!({"metadata": {"total_size": size}, "weight_map": weight_map}))
            .into()
    }
}

impl<'de> Deserialize<'de> for WeightMap {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for WeightMap {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object that names each tensor's shard")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((tensor, shard)) = entries.next_entry::<String, String>()? {
            if self.0.contains_key(&tensor) {
                return Err(Error::custom(format!("it lists the tensor {tensor:?} twice")));
            }
            if self.0.len() == MAX_TENSORS {
                return Err(Error::custom(format!("it lists more than {MAX_TENSORS} tensors")));
            }
            self.0.insert(tensor, shard);
        }
        Ok(self)
    }
}
