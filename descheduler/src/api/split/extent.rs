//! Finds where a JSON object or array ends. Every byte of a list passes here, so it reads 64 at a time.

use wide::u8x16;

const BLOCK: usize = u64::BITS as usize;

/// The bytes that open and close a value.
pub(super) type Brackets = [u8; 2];
pub(super) const OBJECT: Brackets = *b"{}";
pub(super) const ARRAY: Brackets = *b"[]";

/// How far into one value the text so far has got.
#[derive(Debug, Default)]
pub(super) struct Extent {
    depth: usize,
    in_string: bool,
    /// Whether the next byte follows a backslash.
    escaped: bool,
}

impl Extent {
    pub fn is_open(&self) -> bool {
        self.depth > 0
    }

    /// Returns how much of `text` belongs to the value. Unless one is open, `text` must begin with its bracket.
    pub fn read(&mut self, text: &[u8], brackets: Brackets) -> usize {
        let (blocks, rest) = text.as_chunks::<BLOCK>();
        for (index, block) in blocks.iter().enumerate() {
            if let Some(end) = self.read_block(block, BLOCK, brackets) {
                return index * BLOCK + end;
            }
        }
        let mut padded = [b' '; BLOCK];
        padded[..rest.len()].copy_from_slice(rest);
        let end = if rest.is_empty() { None } else { self.read_block(&padded, rest.len(), brackets) };
        end.map_or(text.len(), |end| blocks.len() * BLOCK + end)
    }

    /// Each mask has one bit for each byte, with the first byte's lowest.
    fn read_block(&mut self, block: &[u8; BLOCK], length: usize, [open, close]: Brackets) -> Option<usize> {
        let escaped = self.escaped_bytes(places_of(b'\\', block), length);
        let quoted =
            after_odd_count(places_of(b'"', block) & !escaped) ^ u64::from(self.in_string).wrapping_neg();
        self.in_string = quoted >> (BLOCK - 1) == 1;
        let opening = places_of(open, block);
        let mut brackets = (opening | places_of(close, block)) & !quoted & !escaped;
        while brackets != 0 {
            let at = brackets.trailing_zeros();
            self.depth = (self.depth + 2 * (opening >> at & 1) as usize).saturating_sub(1);
            if self.depth == 0 {
                *self = Self::default();
                return Some(at as usize + 1);
            }
            brackets &= brackets - 1;
        }
        None
    }

    fn escaped_bytes(&mut self, mut backslashes: u64, length: usize) -> u64 {
        let mut escaped = u64::from(std::mem::take(&mut self.escaped));
        backslashes &= !escaped;
        while backslashes != 0 {
            let first = backslashes.trailing_zeros() as usize;
            escaped |= 0b10 << first;
            backslashes &= !(0b11 << first);
            self.escaped = first + 1 == length;
        }
        escaped
    }
}

fn places_of(byte: u8, block: &[u8; BLOCK]) -> u64 {
    let lanes = block.as_chunks::<16>().0.iter().rev();
    let places = lanes.map(|lane| u8x16::from_array(*lane).simd_eq(u8x16::splat(byte)).to_bitmask());
    places.fold(0, |all, lane| all << 16 | u64::from(lane))
}

/// The bits at or before which an odd number of `bits` are set.
fn after_odd_count(bits: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].into_iter().fold(bits, |parity, distance| parity ^ parity << distance)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn end_byte_by_byte(text: &[u8]) -> usize {
        let (mut depth, mut in_string, mut escaped) = (0, false, false);
        let end = text.iter().position(|byte| {
            match byte {
                _ if escaped => escaped = false,
                b'\\' => escaped = true,
                b'"' => in_string = !in_string,
                b'{' if !in_string => depth += 1,
                b'}' if !in_string => depth -= 1,
                _ => {}
            }
            depth == 0
        });
        end.map_or(text.len(), |last| last + 1)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(2000) })]

        #[test]
        fn blocks_end_a_value_where_single_bytes_do(text in r#"\{{1,9}[{}"\\a]{0,300}"#, chunk in 1..200usize) {
            let (mut extent, mut end) = (Extent::default(), 0);
            for chunk in text.as_bytes().chunks(chunk) {
                end += extent.read(chunk, OBJECT);
                if !extent.is_open() {
                    break;
                }
            }
            prop_assert_eq!(end, end_byte_by_byte(text.as_bytes()));
        }
    }
}
