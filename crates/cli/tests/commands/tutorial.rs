//! Runs the commands in `docs/tutorial.md`, and compares what they print with the page.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

/// Each `$ command` in a `console` block, with the lines shown below it.
fn steps(page: &str) -> impl Iterator<Item = (&str, &str)> {
    let blocks = page.split("```console").skip(1).filter_map(|rest| rest.split("```").next());
    let steps = blocks.flat_map(|block| block.split("\n$ ").skip(1));
    steps.map(|step| step.split_once('\n').unwrap_or((step, "")))
}

#[test]
fn the_tutorial_prints_what_it_shows() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let folder = tempfile::tempdir().unwrap();
    for name in ["export.csv", "thefts.csv", "theft.epl"] {
        fs::copy(root.join("examples/telematics").join(name), folder.path().join(name)).unwrap();
    }
    let binaries = Path::new(env!("CARGO_BIN_EXE_portent")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), env::var("PATH").unwrap());

    let page = fs::read_to_string(root.join("docs/tutorial.md")).unwrap();
    for (command, shown) in steps(&page) {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("exec 2>&1; {command}")]).env("PATH", &path);
        let output = shell.current_dir(&folder).output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success(), "{command}\n{printed}");
        // A last line of `…` stands for any further lines.
        match shown.trim_end().strip_suffix('…') {
            Some(start) => assert!(printed.starts_with(start), "{command}\n{printed}"),
            None => assert_eq!(printed.trim_end(), shown.trim_end(), "{command}"),
        }
    }
    assert!(folder.path().join("tuned.epl").exists());
}
