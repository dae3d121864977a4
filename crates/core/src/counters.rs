//! Keeps a model's integer tensors from slowing or failing a committee rule.
//!
//! A training loop may send a whole state dict, with counters such as the int64 of a batch normalisation. They
//! enter the rule as their moves from the base model, in a form that it can always take.

use crate::{DType, InputError, Options, Rule, Tensor, Update};

/// The encoding of one base model's integer tensors.
#[derive(Debug)]
pub struct Counters {
    base: Update,
    form: Form,
}

#[derive(Debug, Clone, Copy)]
enum Form {
    /// A search takes a step for each bit of a dtype, so it gets each move twice in this narrower one:
    /// saturated, and [`compressed`]. Both keep the order of the moves. The first result is exact if it
    /// lies between the dtype's ends, and otherwise the second one is near.
    Narrow(DType),
    /// A range is meant for the weights, and a node whose counter outran it would drop out of every round.
    CutTo(i128),
}

impl Counters {
    /// `None` if the rule takes the integers as they are.
    pub fn new(rule: Rule, options: &Options, base: &Update) -> Option<Self> {
        let form = match rule {
            Rule::Sign => Form::CutTo(1),
            Rule::BoundedMean => Form::CutTo(options.range.unwrap_or(1.0) as i128),
            Rule::Sum | Rule::Mean => return None,
            Rule::Median | Rule::Quantile => {
                let bits = options.bits?;
                Form::Narrow([DType::Int16, DType::Int32].into_iter().find(|dtype| bits <= dtype.bits())?)
            }
        };
        Some(Self { base: base.clone(), form })
    }

    /// The update as the rule takes it.
    pub fn encode(&self, update: &Update) -> Result<Update, InputError> {
        self.base.layout().check_tensors(&update.layout())?;
        Ok(self.each_counter(update, |base, tensor| {
            let moves = || integers(tensor).zip(integers(base)).map(|(value, base)| value - base);
            match self.form {
                Form::Narrow(dtype) => {
                    let twice = moves().chain(moves().map(|moved| compressed(moved, dtype)));
                    saturated(dtype, &[&[2], base.shape()].concat(), twice)
                }
                Form::CutTo(most) => {
                    saturated(DType::Int64, base.shape(), moves().map(|moved| moved.min(most).max(-most)))
                }
            }
        }))
    }

    /// The rule's result, in the model's own dtypes.
    pub fn decode(&self, result: &Update) -> Update {
        self.each_counter(result, |base, found| {
            let mut moves: Vec<_> = integers(found).collect();
            if let Form::Narrow(dtype) = self.form {
                let (ends, codes) = (dtype.integers(), moves.split_off(moves.len() / 2));
                for (moved, code) in moves.iter_mut().zip(codes) {
                    if moved == ends.start() || moved == ends.end() {
                        *moved = expanded(code, dtype);
                    }
                }
            }
            saturated(base.dtype(), base.shape(), integers(base).zip(moves).map(|(base, moved)| base + moved))
        })
    }

    /// Replaces each tensor that takes the form, given that of the base model too.
    fn each_counter(&self, update: &Update, replace: impl Fn(&Tensor, &Tensor) -> Tensor) -> Update {
        let tensors = self.base.iter().zip(update.tensors()).map(|((name, base), tensor)| {
            let is_narrow = matches!(self.form, Form::Narrow(dtype) if base.dtype().bits() <= dtype.bits());
            (name, if base.dtype().is_float() || is_narrow { tensor.clone() } else { replace(base, tensor) })
        });
        Update::new(tensors).expect("the names are those of the base")
    }
}

/// The bits of a dtype that a sign and an exponent of up to 64 leave.
fn fraction_bits(dtype: DType) -> u32 {
    dtype.bits() - 7
}

/// A move in the manner of a float: its sign, its exponent and its leading bits.
fn compressed(moved: i128, dtype: DType) -> i128 {
    let exponent = (moved.abs() | 1).ilog2().saturating_sub(fraction_bits(dtype));
    moved.signum() * ((i128::from(exponent) << fraction_bits(dtype)) + (moved.abs() >> exponent))
}

fn expanded(code: i128, dtype: DType) -> i128 {
    let exponent = ((code.abs() >> fraction_bits(dtype)) - 1).max(0);
    code.signum() * ((code.abs() - (exponent << fraction_bits(dtype))) << exponent)
}

fn integers(tensor: &Tensor) -> impl Iterator<Item = i128> {
    let dtype = tensor.dtype();
    tensor.bytes().chunks(dtype.size()).map(move |value| {
        let mut bytes = [0; 16];
        bytes[..value.len()].copy_from_slice(value);
        let unused = if dtype.is_signed() { 128 - dtype.bits() } else { 0 };
        i128::from_le_bytes(bytes) << unused >> unused
    })
}

fn saturated(dtype: DType, shape: &[usize], values: impl Iterator<Item = i128>) -> Tensor {
    let (lowest, highest) = dtype.integers().into_inner();
    let mut bytes = Vec::with_capacity(shape.iter().product::<usize>() * dtype.size());
    values.for_each(|value| bytes.extend(&value.max(lowest).min(highest).to_le_bytes()[..dtype.size()]));
    Tensor::from_bytes(dtype, shape, Tensor::private(bytes)).expect("a value for each place")
}
