//! The body of a Prometheus remote write: a protobuf `WriteRequest` in a Snappy block.

use std::collections::BTreeMap;

use crate::exporters::Labels;

/// The NaN by which Prometheus marks the end of a series.
const STALE: u64 = 0x7ff0_0000_0000_0002;

/// Each series' samples, oldest first: milliseconds since the epoch, and a value or the series' end.
pub type Batch = BTreeMap<Labels, Vec<(i64, Option<f64>)>>;

pub(super) fn encode(batch: &Batch) -> Vec<u8> {
    let (mut request, mut sample) = (Vec::new(), Vec::new());
    for (labels, samples) in batch {
        let mut series = Vec::new();
        for (name, value) in labels {
            let mut label = Vec::new();
            field(&mut label, 1, name.as_bytes());
            field(&mut label, 2, value.as_bytes());
            field(&mut series, 1, &label);
        }
        for (time, value) in samples {
            // Field 1 is a double, field 2 a varint.
            sample.clear();
            sample.push(1 << 3 | 1);
            sample.extend_from_slice(&value.map_or(STALE, f64::to_bits).to_le_bytes());
            sample.push(2 << 3);
            varint(&mut sample, time.cast_unsigned());
            field(&mut series, 2, &sample);
        }
        field(&mut request, 1, &series);
    }
    snappy(&request)
}

/// A length-delimited field.
fn field(message: &mut Vec<u8>, number: u8, content: &[u8]) {
    message.push(number << 3 | 2);
    varint(message, content.len() as u64);
    message.extend_from_slice(content);
}

fn varint(bytes: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

/// A block of literals alone, which is valid Snappy that saves nothing.
fn snappy(data: &[u8]) -> Vec<u8> {
    const LITERAL_WITH_TWO_LENGTH_BYTES: u8 = 61 << 2;
    let mut block = Vec::new();
    varint(&mut block, data.len() as u64);
    for chunk in data.chunks(1 << 16) {
        block.push(LITERAL_WITH_TWO_LENGTH_BYTES);
        block.extend(((chunk.len() - 1) as u16).to_le_bytes());
        block.extend(chunk);
    }
    block
}
