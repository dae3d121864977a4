//! Python's keywords as the core's typed values. `_options.py` has refused unknown ones by now, and has turned
//! NumPy's and PyTorch's numbers into Python's.

use std::fmt::Display;
use std::path::PathBuf;

use hushsum::{InputError, OnExit, Options, Reveal, Rule, Seed, Setting, Threat};
use hushsum_sim::{Bandwidth, Engine, Latency, Links, Scenario};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyList};
use strum::VariantArray;

use crate::error;

/// The rule and its options, by their names.
#[derive(FromPyObject)]
pub struct Keywords<'py>(Bound<'py, PyDict>);

impl Keywords<'_> {
    /// `None` if the keyword is missing or is `None`.
    pub fn get<T: Value>(&self, setting: Setting) -> PyResult<Option<T>> {
        let value = self.0.get_item(setting.to_string())?.filter(|value| !value.is_none());
        value.map(|value| T::read(&Given { setting, value })).transpose()
    }

    pub fn require<T: Value>(&self, setting: Setting) -> PyResult<T> {
        T::read(&Given { setting, value: self.0.as_any().get_item(setting.to_string())? })
    }

    pub fn options(&self) -> PyResult<Options> {
        Ok(Options {
            faulty: self.get(Setting::Faulty)?,
            dropouts: self.get(Setting::Dropouts)?,
            threat: self.get(Setting::Threat)?,
            max_weight: self.get(Setting::MaxWeight)?,
            bits: self.get(Setting::Bits)?,
            range: self.get(Setting::Range)?,
            clip: self.get(Setting::Clip)?.unwrap_or_default(),
            q: self.get(Setting::Q)?,
            seed: self.get(Setting::Seed)?.unwrap_or_default(),
            on_exit: self.get(Setting::OnExit)?,
            reveal: self.get(Setting::Reveal)?,
            committees: self.get(Setting::Committees)?,
            fanout: self.get(Setting::Fanout)?,
        })
    }

    pub fn scenario(&self) -> PyResult<Scenario> {
        let scenario = Scenario {
            rule: self.require(Setting::Rule)?,
            options: self.options()?,
            engine: self.get(Setting::Engine)?.unwrap_or_default(),
            drop: self.get(Setting::Drop)?.unwrap_or_default(),
            cheat: self.get(Setting::Cheat)?,
            cheaters: self.get(Setting::Cheaters)?.unwrap_or_default(),
            sampled: self.get(Setting::Sampled)?.unwrap_or_default(),
            beacon: None,
            repeat: None,
        };
        Ok(match self.get::<PathBuf>(Setting::Beacon)? {
            Some(path) => scenario.with_beacon(hushsum_files::read_beacon(&path).map_err(error::input)?),
            None => scenario,
        })
    }

    pub fn links(&self) -> PyResult<Links> {
        Ok(Links {
            bandwidth: self.get(Setting::Bandwidth)?,
            server_bandwidth: self.get(Setting::ServerBandwidth)?,
            latency: self.get(Setting::Latency)?,
        })
    }
}

/// What the caller gave for a setting.
pub struct Given<'py> {
    setting: Setting,
    value: Bound<'py, PyAny>,
}

impl Given<'_> {
    fn refuse(&self, expected: impl Display) -> PyErr {
        error::core(InputError::setting(self.setting, format!("{:?}", self.value), expected.to_string()))
    }

    /// Python takes `True` for 1, but nobody means it as a count or a range.
    fn number(&self) -> Option<f64> {
        self.value.extract().ok().filter(|_| !self.value.is_instance_of::<PyBool>())
    }

    /// A whole number, which may be a float such as `1e6`.
    fn whole<T: TryFrom<u128>>(&self) -> PyResult<T> {
        let number = self.number().filter(|number| *number >= 0.0 && number.fract() == 0.0);
        let number = number.ok_or_else(|| self.refuse("give a whole number, 0 or more"))?;
        // An int may have more digits than a float keeps.
        let exact = self.value.extract::<u128>().unwrap_or(number as u128);
        exact.try_into().map_err(|_| self.refuse("the number is too large"))
    }

    /// One of an enum's names.
    fn choice<T: VariantArray + Copy + Into<&'static str>>(&self) -> PyResult<T> {
        let given = self.value.extract::<String>().unwrap_or_default();
        T::VARIANTS.iter().copied().find(|&variant| variant.into() == given).ok_or_else(|| {
            let names: Vec<String> =
                T::VARIANTS.iter().map(|&variant| format!("{:?}", variant.into())).collect();
            self.refuse(format!("give one of {}", names.join(", ")))
        })
    }

    /// A number in the usual unit, or a string with a unit of its own.
    fn quantity<T: std::str::FromStr<Err: Display>>(
        &self,
        from_number: fn(f64) -> Result<T, T::Err>,
    ) -> PyResult<T> {
        match self.value.extract::<String>() {
            Ok(text) => text.parse(),
            Err(_) => from_number(self.number().unwrap_or(f64::NAN)),
        }
        .map_err(|expected| self.refuse(expected))
    }
}

/// A type that a keyword can have.
pub trait Value: Sized {
    fn read(given: &Given) -> PyResult<Self>;
}

macro_rules! values {
    ($($($type:ty),+ => |$given:ident| $read:expr;)*) => {$($(
        impl Value for $type {
            fn read($given: &Given) -> PyResult<Self> {
                $read
            }
        }
    )+)*};
}

values! {
    u32, u64, usize => |given| given.whole();
    Threat, Seed, OnExit, Reveal, Engine => |given| given.choice();
    f64 => |given| given.number().ok_or_else(|| given.refuse("give a number"));
    bool => |given| given.value.extract().map_err(|_| given.refuse("give True or False"));
    String => |given| given.value.extract().map_err(|_| given.refuse("give a string"));
    PathBuf => |given| given.value.extract().map_err(|_| given.refuse("give the path of a file"));
    Rule => |given| Rule::from_name(&String::read(given)?).map_err(|unknown| given.refuse(unknown));
    Bandwidth => |given| given.quantity(Bandwidth::from_megabits);
    Latency => |given| given.quantity(Latency::from_millis);
}

impl<T: Value> Value for Vec<T> {
    fn read(given: &Given) -> PyResult<Self> {
        let list = given.value.cast::<PyList>().map_err(|_| given.refuse("give a list, such as [0, 3]"))?;
        list.iter().map(|value| T::read(&Given { setting: given.setting, value })).collect()
    }
}
