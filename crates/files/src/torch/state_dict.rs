//! Finding the tensors among a checkpoint's objects.

use hushsum::DType;
use strum::VariantArray;

use super::pickle::{Id, Object, Pickle};
use crate::strided::Strided;
use crate::{Fault, npy};

/// The keys under which training scripts keep a model's state dict.
const WRAPPERS: [&str; 6] = ["state_dict", "model", "model_state_dict", "model_state", "module", "net"];

/// The most tensors in one checkpoint.
pub const MAX_TENSORS: usize = 100_000;

/// A tensor as PyTorch saves it: some of the values of a storage, which other tensors may share.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct View {
    /// The key under which the file holds the storage.
    pub storage: String,
    pub values: Strided,
}

/// The class of this dtype's storages. Newer dtypes have none, and lie in a storage of bytes.
pub fn storage_class(dtype: DType) -> Option<&'static str> {
    Some(match dtype {
        DType::Bool => "BoolStorage",
        DType::Uint8 => "ByteStorage",
        DType::Int8 => "CharStorage",
        DType::Int16 => "ShortStorage",
        DType::Int32 => "IntStorage",
        DType::Int64 => "LongStorage",
        DType::Float16 => "HalfStorage",
        DType::Bfloat16 => "BFloat16Storage",
        DType::Float32 => "FloatStorage",
        DType::Float64 => "DoubleStorage",
        DType::Uint16 | DType::Uint32 | DType::Uint64 => return None,
    })
}

/// The name of an item of a list, as in `numpy.savez`.
pub fn item_name(index: usize) -> String {
    format!("arr_{index}")
}

impl Pickle {
    /// The tensors of a state dict, of a list, or the only one, in the order in which they were saved.
    pub fn tensors(&self) -> Result<Vec<(String, View)>, Fault> {
        let name = |&[key, value]: &[Id; 2]| Some((self.text(key)?.to_owned(), value));
        let number = |(index, &item)| Some((item_name(index), item));
        let named: Option<Vec<_>> = match (self.dict(self.root), self.sequence(self.root)) {
            (Some(entries), _) => self.state_dict(entries)?.iter().map(name).take(MAX_TENSORS + 1).collect(),
            (_, Some(items)) => items.iter().enumerate().map(number).take(MAX_TENSORS + 1).collect(),
            _ if self.is_tensor(self.root) => Some(vec![(item_name(0), self.root)]),
            _ => return Err(Fault::Pickle),
        };
        let named = named.ok_or(Fault::KeyNotName)?;
        if named.len() > MAX_TENSORS {
            return Err(Fault::TooMany { what: "tensors", limit: MAX_TENSORS });
        }
        let view = |(name, id): (String, Id)| match self.view(id) {
            Ok(view) => Ok((name, view)),
            Err(_) if !self.is_tensor(id) => Err(Fault::NotATensor(name)),
            Err(fault) => Err(fault.in_tensor(&name)),
        };
        named.into_iter().map(view).collect()
    }

    /// The only state dict inside a training checkpoint, or else the entries themselves.
    fn state_dict<'a>(&'a self, entries: &'a [[Id; 2]]) -> Result<&'a [[Id; 2]], Fault> {
        let mut inside = entries.iter().filter_map(|&[key, value]| {
            let entries = self.dict(value)?;
            self.is_tensor(entries.first()?[1]).then_some((self.text(key).unwrap_or_default(), entries))
        });
        match (inside.next(), inside.next()) {
            (Some((key, entries)), None) if WRAPPERS.contains(&key) => Ok(entries),
            (Some((first, _)), Some((second, _))) => Err(Fault::ManyStateDicts(first.into(), second.into())),
            (Some((key, _)), None) => Err(Fault::UnknownWrapper(key.into())),
            (None, _) => Ok(entries),
        }
    }

    fn is_tensor(&self, id: Id) -> bool {
        self.call(id)
            .is_some_and(|(function, _)| function.starts_with("torch.") && function.contains("._rebuild"))
    }

    fn call(&self, id: Id) -> Option<(&str, &[Id])> {
        let Object::Call(function, arguments) = self.objects[id] else { return None };
        Some((self.global(function)?, self.sequence(arguments)?))
    }

    fn view(&self, id: Id) -> Result<View, Fault> {
        let (function, arguments) = self.plain_tensor(id).ok_or(Fault::NotDense)?;
        // A further argument would say that the values are to be negated or conjugated.
        let (storage, offset, shape, strides, dtype) = match (function, arguments) {
            ("torch._utils._rebuild_tensor", &[storage, offset, shape, strides])
            | ("torch._utils._rebuild_tensor_v2", &[storage, offset, shape, strides, _, _]) => {
                (storage, offset, shape, strides, None)
            }
            ("torch._utils._rebuild_tensor_v3", &[storage, offset, shape, strides, _, _, dtype]) => {
                (storage, offset, shape, strides, self.global(dtype))
            }
            _ => return Err(Fault::NotDense),
        };
        let (key, class) = self.storage(storage).ok_or(Fault::PickleSyntax)?;
        let dtype = dtype_of(dtype.unwrap_or(class))?;
        let (shape, strides) = (self.sizes(shape)?, self.sizes(strides)?);
        let offset = self.size(offset).filter(|_| shape.len() == strides.len()).ok_or(Fault::OutOfBounds)?;
        Ok(View { storage: key.into(), values: Strided::new(dtype, shape, offset, strides) })
    }

    /// The call that makes the tensor itself, inside a parameter or a tensor with attributes.
    fn plain_tensor(&self, id: Id) -> Option<(&str, &[Id])> {
        match self.call(id)? {
            (
                "torch._utils._rebuild_parameter" | "torch._utils._rebuild_parameter_with_state",
                &[data, ..],
            ) => self.call(data),
            ("torch._tensor._rebuild_from_type_v2", &[function, class, arguments, _])
                if self.global(class) == Some("torch.Tensor") =>
            {
                Some((self.global(function)?, self.sequence(arguments)?))
            }
            call => Some(call),
        }
    }

    /// The key and the class of a storage.
    pub fn storage(&self, id: Id) -> Option<(&str, &str)> {
        let Object::Persistent(reference) = self.objects[id] else { return None };
        let (class, key) = match *self.sequence(reference)? {
            [_, class, key, _device, _len] => (class, key),
            // The legacy format can name a part of a storage here, which no recent PyTorch does.
            [_, class, key, _device, _len, part] if matches!(self.objects[part], Object::None) => {
                (class, key)
            }
            _ => return None,
        };
        Some((self.text(key)?, self.global(class)?))
    }

    /// A shape, or strides.
    fn sizes(&self, id: Id) -> Result<Vec<usize>, Fault> {
        let items = self.sequence(id).ok_or(Fault::PickleSyntax)?;
        npy::check_axes(items)?;
        items.iter().map(|&item| self.size(item).ok_or(Fault::OutOfBounds)).collect()
    }
}

/// The dtype that a name such as `torch.uint16` or `torch.FloatStorage` stands for.
pub fn dtype_of(global: &str) -> Result<DType, Fault> {
    let name = global.rsplit('.').next().unwrap_or_default();
    let of_class = DType::VARIANTS.iter().copied().find(|&dtype| storage_class(dtype) == Some(name));
    let untyped = (name == "UntypedStorage").then_some(DType::Uint8);
    of_class.or(untyped).or_else(|| name.parse().ok()).ok_or_else(|| Fault::DType(format!("{global:?}")))
}
