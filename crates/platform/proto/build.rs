//! Compiles every file under `proto/`, with no need for protoc.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

/// A symlink to the repository's `proto/`, which `cargo package` replaces with the files.
const ROOT: &str = "proto";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={ROOT}");
    let files: Vec<_> = glob::glob(&format!("{ROOT}/**/*.proto"))?.collect::<Result<_, _>>()?;
    let descriptors = protox::compile(files, [ROOT])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), prost::Message::encode_to_vec(&descriptors))?;
    // Generate `BTreeMap`s for map fields, so that equal states encode to equal bytes.
    let generator = tonic_prost_build::configure().btree_map(".").bytes(".");
    // These two messages are implemented in `src/table`, so generate no code for them.
    let generator = generator.extern_path(".portent.event.v1.Table", "crate::Table");
    let generator = generator.extern_path(".portent.event.v1.Values", "crate::table::Values");
    generator.codec_path("crate::codec::Codec").compile_fds(descriptors)?;
    Ok(())
}
