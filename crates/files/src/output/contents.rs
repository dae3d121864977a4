//! What one file of a result will hold, and how long that can get.

use std::io::{self, Seek, Write};

use hushsum::{DType, TensorSpec, Update};

use crate::format::Format;
use crate::{FRAMEWORK, Fault, Metadata, TensorFile, npy, npz, safetensors, torch};

/// Extra room, which is freed just before the file is named, since a new name may need a disk block.
const SPARE: u128 = 4096;

#[derive(Debug)]
pub enum Contents {
    Tensors { format: Format, specs: Vec<TensorSpec>, metadata: Metadata },
    Bytes(Vec<u8>),
}

impl Contents {
    /// Checks that the format can hold these tensors.
    pub fn tensors(format: Format, specs: Vec<TensorSpec>, metadata: Metadata) -> Result<Self, Fault> {
        if format == Format::Npy && specs.len() > 1 {
            return Err(Fault::ManyTensors(specs.len()));
        }
        for TensorSpec { name, shape, .. } in &specs {
            let fit = match format {
                Format::Safetensors if safetensors::can_name(name) => Ok(()),
                Format::Torch if torch::can_name(name) => npy::check_axes(shape),
                Format::Npz if npz::can_name(name) => npy::check_axes(shape),
                Format::Npy => npy::check_axes(shape),
                _ => Err(Fault::Name),
            };
            fit.map_err(|fault| fault.in_tensor(name))?;
        }
        Ok(Self::Tensors { format, specs, metadata })
    }

    /// What the user must know to load the file, if anything.
    pub fn note(&self) -> Option<&'static str> {
        let Self::Tensors { format: Format::Npz | Format::Npy, specs, .. } = self else { return None };
        specs.iter().any(|spec| spec.dtype == DType::Bfloat16).then_some(
            "NumPy's formats have no name for bfloat16, so numpy.load gives such tensors the dtype V2; \
             restore it with .view(ml_dtypes.bfloat16), or write .safetensors",
        )
    }

    /// A length that the file does not exceed in any format. JSON can spell a byte with six.
    pub fn max_len(&self) -> u64 {
        let text = |text: &String| 6 * text.len() as u128 + 8;
        let tensor = |spec: &TensorSpec| {
            let header = 640 + text(&spec.name) + 24 * spec.shape.len() as u128;
            header + spec.values() as u128 * spec.dtype.size() as u128
        };
        let len = match self {
            Self::Bytes(bytes) => bytes.len() as u128,
            Self::Tensors { specs, metadata, .. } => {
                let entries = metadata.iter().map(|(key, value)| text(key) + text(value));
                specs.iter().map(tensor).chain(entries).sum::<u128>() + 1024 + SPARE
            }
        };
        len.try_into().unwrap_or(u64::MAX)
    }

    pub fn write(&self, out: &mut (impl Write + Seek), update: &Update) -> io::Result<()> {
        let (format, specs, metadata) = match self {
            Self::Bytes(bytes) => return out.write_all(bytes),
            Self::Tensors { format, specs, metadata } => (format, specs, metadata),
        };
        let tensor = |name| update.get(name).expect("the result has the inputs' layout");
        let tensors: Vec<_> = specs.iter().map(|spec| (spec.name.as_str(), tensor(&spec.name))).collect();
        match format {
            Format::Safetensors => safetensors::write(out, &tensors, metadata),
            Format::Torch => torch::write(out, &tensors),
            Format::Npz => npz::write(out, &tensors),
            Format::Npy => npy::write(out, tensors[0].1),
        }
    }
}

/// The entries that all of several inputs have, which reveal nothing about any one, and the framework.
pub fn public_metadata(inputs: &[&TensorFile]) -> Metadata {
    let mut metadata = inputs.first().map(|first| first.metadata().clone()).unwrap_or_default();
    metadata.retain(|key, value| {
        inputs.len() > 1 && inputs.iter().all(|input| input.metadata().get(key) == Some(value))
    });
    let framework = inputs.iter().find_map(|input| input.metadata().get(FRAMEWORK));
    metadata.extend(framework.map(|framework| (FRAMEWORK.into(), framework.clone())));
    metadata
}
