//! Decodes every number that the API server stores in an integer field.
//!
//! The API server does not check that an `int32` fits in 32 bits, and it takes 1.0000000001 for an integer. A number
//! that is too large becomes the largest number, so a very long timeout stays very long.

use serde::{Deserialize, Deserializer};
use serde_json::Number;

#[expect(clippy::cast_possible_truncation, reason = "the cast saturates")]
pub(crate) fn nearest<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    let number = Number::deserialize(deserializer)?;
    Ok(number.as_i64().unwrap_or_else(|| number.as_f64().unwrap_or_default().round() as i64))
}

pub(crate) fn optional_i64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<i64>, D::Error> {
    #[derive(Deserialize)]
    struct Nearest(#[serde(deserialize_with = "nearest")] i64);
    Ok(Option::deserialize(deserializer)?.map(|Nearest(number)| number))
}

pub(crate) fn nearest_i32<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i32, D::Error> {
    nearest(deserializer).map(saturate)
}

pub(crate) fn optional_i32<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<i32>, D::Error> {
    Ok(optional_i64(deserializer)?.map(saturate))
}

fn saturate(number: i64) -> i32 {
    number.try_into().unwrap_or(if number < 0 { i32::MIN } else { i32::MAX })
}
