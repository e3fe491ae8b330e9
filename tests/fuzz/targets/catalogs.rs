//! Fuzzes catalogs. The input is a catalog, a zero byte and a CSV table. The table is imported into
//! the catalog, and is also decoded as readings to which the catalog is applied.

#![no_main]

use std::sync::Arc;

use portent_catalog::{Catalog, Enricher};
use portent_formats::{Payload, PayloadDecoder, PayloadOptions};
use portent_fuzz::{ARRIVAL, check_readings, split_at_zero};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (text, table) = split_at_zero(input);
    let text = String::from_utf8_lossy(text);
    let catalog = match Catalog::parse(&text) {
        Ok(catalog) => Arc::new(catalog),
        Err(error) => return assert!(!error.to_string().is_empty()),
    };
    if let Ok(extended) = Catalog::import(&text, &String::from_utf8_lossy(table), "vehicle") {
        assert!(Catalog::parse(&extended).unwrap().entity_count() >= catalog.entity_count());
    }

    let mut options = PayloadOptions::default();
    options.read_options.key_field = Some("vehicle".to_owned());
    let (mut raw, mut observations) = Default::default();
    PayloadDecoder::new(&options).decode(&Payload::new(table, ARRIVAL), &mut raw, &mut Vec::new());
    Enricher::new(catalog).apply(&raw, &mut observations, &mut Vec::new());
    assert!(observations.len() >= raw.len());
    check_readings(&observations);
});
