//! The values of options, as people type them.

use std::str::FromStr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use strum::VariantArray;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadValue {
    #[error("expected a whole number, 0 or more, such as 1000 or 1e6")]
    NotWhole,
    #[error("the number is too large")]
    TooLarge,
}

/// One of an enum's names.
pub fn choice<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantArray + Copy + Into<&'static str> + FromStr<Err = strum::ParseError> + Send + Sync,
{
    PossibleValuesParser::new(T::VARIANTS.iter().map(|&variant| Into::<&str>::into(variant)))
        .try_map(|name| name.parse::<T>())
}

/// A whole number, which may be written `1_000_000` or `1e6`.
pub fn whole<T: TryFrom<u128>>(text: &str) -> Result<T, BadValue> {
    let text = text.trim().replace('_', "");
    let rounded = || text.parse().ok().filter(|&number: &f64| number >= 0.0 && number.fract() == 0.0);
    let number = text.parse().ok().or_else(|| rounded().map(|number| number as u128));
    number.ok_or(BadValue::NotWhole)?.try_into().map_err(|_| BadValue::TooLarge)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_numbers_are_exact() {
        assert_eq!(["1e6", "1_000_000", " 1000000"].map(whole::<u64>), [const { Ok(1_000_000) }; 3]);
        assert_eq!(whole("18446744073709551615"), Ok(u64::MAX));
        assert_eq!(["-1", "1.5", "nan", "inf", ""].map(whole::<u64>), [const { Err(BadValue::NotWhole) }; 5]);
        assert_eq!(whole::<u64>("1e30"), Err(BadValue::TooLarge));
    }
}
