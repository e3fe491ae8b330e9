//! Builds the web page into `$OUT_DIR/web`, which `src/web.rs` embeds. If npm is missing or fails,
//! the binary gets a placeholder page that says why.
//!
//! A build script may write only in `OUT_DIR`, so npm runs on a copy of the sources there.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// The files and folders that the web page is built from. `proto` links to the repository's.
const SOURCES: [&str; 8] = [
    "proto",
    "web/buf.gen.yaml",
    "web/index.html",
    "web/package-lock.json",
    "web/package.json",
    "web/src",
    "web/tsconfig.json",
    "web/vite.config.ts",
];

fn main() -> io::Result<()> {
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let staging = out_dir.join("staging");
    let page = out_dir.join("web");
    fs::create_dir_all(&page)?;
    for source in SOURCES {
        // Drop files that an earlier build copied and that have since been deleted.
        let _ = fs::remove_dir_all(staging.join(source));
        copy_and_watch(Path::new(source), &staging)?;
    }
    // Skip the web page under Clippy, which makes no binary and would only build the page again.
    if env::var("RUSTC_WORKSPACE_WRAPPER").is_ok_and(|wrapper| wrapper.contains("clippy-driver")) {
        return Ok(());
    }
    if let Err(cause) = build_page(&staging.join("web"), &page) {
        let advice = format!(
            "This build has no web page, because {cause}. The page needs Node.js 20.19 or later, \
             with npm. Install that, run `cargo clean -p portent-console`, and build again."
        );
        println!("cargo::warning={advice}");
        println!("cargo::rustc-env=PORTENT_NO_PAGE={advice}");
        let placeholder = format!("<!doctype html><title>Portent</title><p>{advice}</p>");
        fs::write(page.join("index.html"), placeholder)?;
    }
    Ok(())
}

/// Copies a file or a folder to the same relative path under `staging`, and has cargo run this
/// script again when a copied file changes. Skips the code that `npm run generate` leaves behind.
fn copy_and_watch(source: &Path, staging: &Path) -> io::Result<()> {
    if source.is_file() {
        println!("cargo::rerun-if-changed={}", source.display());
        let copy = staging.join(source);
        copy.parent().map(fs::create_dir_all).transpose()?;
        // Not `fs::copy`: it would make a read-only copy of a read-only source, which the next
        // build could not overwrite.
        fs::write(copy, fs::read(source)?)?;
    } else if source != Path::new("web/src/gen") {
        for entry in fs::read_dir(source)? {
            copy_and_watch(&entry?.path(), staging)?;
        }
    }
    Ok(())
}

/// Builds the npm project in `project` into `page`. The error is worded to follow "because".
fn build_page(project: &Path, page: &Path) -> Result<(), String> {
    let lock_file = include_bytes!("web/package-lock.json");
    let installed_lock_file = project.join("node_modules/.installed-lock.json");
    if !fs::read(&installed_lock_file).is_ok_and(|installed| installed == lock_file) {
        // Omit `devDependencies`, which only linting and tests need.
        run_npm(project, "ci", &["--omit=dev", "--no-audit", "--no-fund"])?;
        let _ = fs::write(installed_lock_file, lock_file);
    }
    run_npm(project, "run build", &["--", "--emptyOutDir", "--outDir", &page.to_string_lossy()])
}

fn run_npm(project: &Path, command: &str, arguments: &[&str]) -> Result<(), String> {
    let cache = project.join("../cache");
    let mut npm = Command::new("npm");
    npm.args(command.split(' ')).args(arguments).current_dir(project);
    npm.envs(
        ["npm_config_cache", "BUF_CACHE_DIR", "NODE_COMPILE_CACHE"].map(|name| (name, &cache)),
    );
    let output = npm.output().map_err(|_| "npm was not found")?;
    let _ = fs::remove_dir_all(cache);
    // Pass on npm's messages. Cargo shows them with `cargo build -vv`.
    eprintln!("{}", String::from_utf8_lossy(&output.stderr));
    output.status.success().then_some(()).ok_or(format!("`npm {command}` failed in web/"))
}
