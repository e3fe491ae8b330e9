//! Fuzzes JSON arrays. An array must give the same readings as its elements do as JSON lines.

#![no_main]

use portent_formats::ReadOptions;
use portent_fuzz::readings_of;
use serde_json::value::RawValue;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let array = [br#"[{"time":0},"#, input, b"]"].concat();
    let from_array = readings_of(&array, ReadOptions::default());
    let Ok(elements) = serde_json::from_slice::<Vec<&RawValue>>(&array) else { return };
    let lines =
        String::from_iter(elements.iter().map(|it| it.get().replace(['\n', '\r'], " ") + "\n"));
    // Compare only each reading's time and its count of values: a nested object is kept as text,
    // whose white space may differ.
    let times = |(readings, bad): (portent_event::Readings, usize)| {
        (Vec::from_iter(readings.iter().map(|(reading, values)| (reading.time, values.len()))), bad)
    };
    assert_eq!(
        from_array.map(times),
        readings_of(lines.as_bytes(), ReadOptions::default()).map(times)
    );
});
