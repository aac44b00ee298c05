//! Kubernetes resource quantities, in integers.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, de};

const NANOS_PER_UNIT: i128 = 1_000_000_000;
/// Significant digits: more than an `i64` has, and few enough for any binary suffix in a `u128`.
const PRECISION: usize = 20;

/// An amount such as `250m` or `1.5Gi`. Like Kubernetes, it rounds up and saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quantity {
    nanos: i128,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity")]
pub struct InvalidQuantity(String);

impl Quantity {
    /// Thousandths, as CPU is counted.
    pub fn millis(self) -> i64 {
        self.scaled(NANOS_PER_UNIT / 1000)
    }

    /// Whole units, as everything but CPU is counted.
    pub fn units(self) -> i64 {
        self.scaled(NANOS_PER_UNIT)
    }

    /// An amount of memory as people type it. `256GB` is 256 GiB, as on a memory module and in vSphere.
    pub fn of_memory(text: &str) -> Option<Self> {
        let text = text.replace(' ', "");
        let (_, _, unit) = split_decimal(&text)?;
        let number = text.strip_suffix(unit)?;
        match unit.to_ascii_uppercase().as_bytes() {
            [prefix, b'B'] | [prefix, b'I'] | [prefix, b'I', b'B'] => {
                format!("{number}{}i", char::from(*prefix)).parse().ok()
            }
            _ => text.parse().ok(),
        }
    }

    fn scaled(self, nanos_per_step: i128) -> i64 {
        let steps = self.nanos.unsigned_abs().div_ceil(nanos_per_step.unsigned_abs());
        i64::try_from(steps).unwrap_or(i64::MAX) * self.nanos.signum() as i64
    }
}

impl FromStr for Quantity {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let magnitude = magnitude_in_nanos(text.strip_prefix(['+', '-']).unwrap_or(text))
            .ok_or_else(|| InvalidQuantity(text.to_owned()))?;
        let nanos = i128::try_from(magnitude).unwrap_or(i128::MAX);
        Ok(Self { nanos: if text.starts_with('-') { -nanos } else { nanos } })
    }
}

fn magnitude_in_nanos(text: &str) -> Option<u128> {
    let (whole, fraction, suffix) = split_decimal(text)?;
    let (power_of_two, power_of_ten) = multiplier(suffix)?;
    let mut significant = whole.bytes().chain(fraction.bytes()).skip_while(|digit| *digit == b'0');
    let leading =
        significant.by_ref().take(PRECISION).fold(0, |sum, digit| sum * 10 + u128::from(digit - b'0'));
    // The rest can only round up.
    let (dropped, any) =
        significant.fold((0, false), |(count, any), digit| (count + 1, any || digit != b'0'));
    let digits = (leading + u128::from(any)) << power_of_two;
    let exponent = power_of_ten.saturating_add(9 + dropped - i32::try_from(fraction.len()).ok()?);
    let scale = 10_u128.saturating_pow(exponent.unsigned_abs());
    Some(if exponent < 0 { digits.div_ceil(scale) } else { digits.saturating_mul(scale) })
}

fn multiplier(suffix: &str) -> Option<(u32, i32)> {
    const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    if let Some(step) = BINARY.iter().position(|known| *known == suffix) {
        Some((10 * step as u32, 0))
    } else if let Some(step) = DECIMAL.iter().position(|known| *known == suffix) {
        Some((0, 3 * step as i32 - 9))
    } else {
        Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?))
    }
}

/// Splits `1.5Gi` into `1`, `5` and `Gi`. There must be at least one digit.
pub(crate) fn split_decimal(text: &str) -> Option<(&str, &str, &str)> {
    fn digits(text: &str) -> (&str, &str) {
        text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
    }
    let (whole, rest) = digits(text);
    let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), digits);
    (!whole.is_empty() || !fraction.is_empty()).then_some((whole, fraction, rest))
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl de::Visitor<'_> for Visitor {
            type Value = Quantity;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a quantity")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
                text.trim().parse().map_err(E::custom)
            }

            fn visit_i64<E: de::Error>(self, number: i64) -> Result<Quantity, E> {
                Ok(Quantity { nanos: i128::from(number) * NANOS_PER_UNIT })
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Quantity, E> {
                Ok(Quantity { nanos: i128::from(number) * NANOS_PER_UNIT })
            }

            fn visit_f64<E: de::Error>(self, number: f64) -> Result<Quantity, E> {
                self.visit_str(&number.to_string())
            }
        }

        deserializer.deserialize_any(Visitor)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn quantity(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn memory_is_read_as_people_type_it() {
        for text in ["256Gi", "256GiB", "256GB", "256 gb", "256gi", "0.25TB"] {
            assert_eq!(Quantity::of_memory(text), Some(quantity("256Gi")), "{text}");
        }
        assert_eq!(Quantity::of_memory("256G"), Some(quantity("256e9")));
        for text in ["GB", "256XB", "-1GB", "256GiBs"] {
            assert_eq!(Quantity::of_memory(text), None, "{text}");
        }
    }

    #[test]
    fn reads_every_notation_and_rounds_up() {
        assert_eq!(quantity("250m").millis(), 250);
        assert_eq!(quantity("0.1").millis(), 100);
        assert_eq!(quantity("1234567n").millis(), 2);
        assert_eq!(quantity("1.5Gi").units(), 1_610_612_736);
        assert_eq!(quantity("129e6").units(), 129_000_000);
        assert_eq!(quantity("1E").units(), 1_000_000_000_000_000_000);
        assert_eq!(quantity("1E3").units(), 1000);
        assert_eq!(quantity("1288490188800m").units(), 1_288_490_189);
        assert_eq!(quantity("1.0000000000000000000001").units(), 2);
        assert_eq!(quantity(&format!("{}e-47", "6".repeat(50))).units(), 667);
        assert_eq!(quantity("0.0000000000000000001e19").units(), 1);
        assert_eq!(quantity("-1k").units(), -1000);
        assert_eq!(quantity("9e999999").units(), i64::MAX);
    }

    #[test]
    fn refuses_what_is_not_a_quantity() {
        for text in ["", "Gi", ".", "1K", "1GB", "1 Gi", "1e", "--1"] {
            assert!(text.parse::<Quantity>().is_err(), "{text:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]

        #[test]
        fn notations_agree(count in 0_i64..1 << 40) {
            prop_assert_eq!(quantity(&format!("{count}Ki")).units(), count * 1024);
            prop_assert_eq!(quantity(&format!("{}.{:03}", count / 1000, count % 1000)).millis(), count);
        }

        #[test]
        fn any_text_is_refused_or_ordered(text in "[-+]?[0-9.]{0,50}(m|Ei|é|[eE]-?[0-9]{0,11})?") {
            if let Ok(parsed) = text.parse::<Quantity>() {
                prop_assert!(parsed.millis().abs() >= parsed.units().abs());
            }
        }
    }
}
