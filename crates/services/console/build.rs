//! Builds the web page with npm. Without it, the binary gets a page that says what is missing.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const WEB: &str = "../../../web";
const INPUTS: [&str; 5] =
    ["index.html", "package-lock.json", "buf.gen.yaml", "vite.config.ts", "../proto"];

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?).join("web");
    INPUTS.iter().for_each(|input| println!("cargo::rerun-if-changed={WEB}/{input}"));
    // The build itself writes `gen`, so watching that would have it run every time.
    for source in fs::read_dir(Path::new(WEB).join("src"))? {
        if let Some(path) = Some(source?.path()).filter(|path| !path.ends_with("gen")) {
            println!("cargo::rerun-if-changed={}", path.display());
        }
    }
    if let Err(cause) = build(&out) {
        let advice = format!(
            "This build has no web page, because {cause}. The page needs Node.js 20.19 or later, \
             with npm. Install that, run `cargo clean -p portent-console`, and build again."
        );
        println!("cargo::warning={advice}");
        println!("cargo::rustc-env=PORTENT_NO_PAGE={advice}");
        fs::create_dir_all(&out)?;
        let page = format!("<!doctype html><title>Portent</title><p>{advice}</p>");
        fs::write(out.join("index.html"), page)?;
    }
    Ok(())
}

fn build(out: &Path) -> Result<(), String> {
    let modified = |file| fs::metadata(Path::new(WEB).join(file)).and_then(|it| it.modified()).ok();
    if modified("node_modules/.package-lock.json") < modified("package-lock.json") {
        npm("ci", &["--no-audit", "--no-fund"])?;
    }
    npm("run build", &["--", "--emptyOutDir", "--outDir", &out.to_string_lossy()])
}

fn npm(command: &str, arguments: &[&str]) -> Result<(), String> {
    let mut npm = Command::new("npm");
    let done = npm.args(command.split(' ')).args(arguments).current_dir(WEB).output();
    let done = done.map_err(|_| "npm was not found")?;
    // `cargo build -vv` shows this.
    eprintln!("{}", String::from_utf8_lossy(&done.stderr));
    done.status.success().then_some(()).ok_or(format!("`npm {command}` failed in web/"))
}
