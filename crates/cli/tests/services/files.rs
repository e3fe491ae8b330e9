//! Tests rule sets and catalogs that the console keeps in step with files (`--rules-dir` and
//! `--catalog-file`).

use std::os::unix::fs::symlink;
use std::path::Path;

use tempfile::TempDir;

use crate::deployment::Deployment;
use crate::harness::{Installation, assert_contains, wait_until};
use crate::operation::wait_for_status;

fn rule_above(limit: u32) -> String {
    format!("create schema E(x int); @name('high') select x from E(x > {limit});")
}

/// Updates a folder as Kubernetes updates a mounted ConfigMap: each file is a link through
/// `..data`, which is swapped atomically.
fn write_like_config_map(folder: &Path, files: &[(&str, &str)]) {
    let data = TempDir::with_prefix_in("..", folder).unwrap().keep();
    files.iter().for_each(|(name, text)| std::fs::write(data.join(name), text).unwrap());
    symlink(&data, folder.join("..new")).unwrap();
    std::fs::rename(folder.join("..new"), folder.join("..data")).unwrap();
    for (name, _) in files {
        _ = symlink(Path::new("..data").join(name), folder.join(name));
    }
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.filter(|path| !path.exists()).for_each(|path| std::fs::remove_file(path).unwrap());
}

/// Waits until the rule sets and their versions are `expected`. For example, `a1 b2` means set `a`
/// at version 1 and set `b` at version 2.
fn wait_for_versions(deployment: &Deployment, expected: &str) {
    wait_until(expected, || {
        let sets = deployment.list("rules list");
        let sets =
            sets.iter().map(|it| format!("{}{}", it["set"].as_str().unwrap(), it["version"]));
        Vec::from_iter(sets).join(" ") == expected
    });
}

#[test]
fn rule_sets_follow_their_files_and_a_faulty_file_changes_nothing() {
    let folder = TempDir::new().unwrap();
    let mut installation = Installation::new(&["--partitions", "1"]);
    let (folder, catalog) = (folder.path(), ("catalog.toml", "version = 1\nentities.T = {}\n"));
    write_like_config_map(folder, &[("a.epl", &rule_above(1)), ("b.epl", &rule_above(1)), catalog]);
    let flags = [("--rules-dir", folder.to_owned()), ("--catalog-file", folder.join(catalog.0))];
    installation.flags.extend(flags.map(|(flag, path)| format!("{flag}={}", path.display())));
    let mut deployment = Deployment::start(installation, 1);
    wait_for_versions(&deployment, "a1 b1");
    assert_eq!(deployment.manage("catalog show"), catalog.1);

    let other = deployment.file("a.epl", rule_above(2));
    let other_catalog = deployment.file("catalog.toml", "version = 1");
    for line in [
        &format!("rules apply {other}"),
        "rules remove a",
        &format!("catalog apply {other_catalog}"),
    ] {
        assert_contains(&deployment.refusal(line), "is read-only, as it follows a file");
    }
    deployment.manage(&format!("rules apply {other} --name own"));

    write_like_config_map(folder, &[("a.epl", "select from"), ("b.epl", &rule_above(2)), catalog]);
    wait_for_versions(&deployment, "a1 b2 own1");
    wait_for_status(&deployment, "a.epl: the rules have an error");
    assert_eq!(deployment.first("console").metric("portent_console_faulty_files", ""), 1.0);

    write_like_config_map(folder, &[("a.epl", &rule_above(3)), catalog]);
    wait_for_versions(&deployment, "a2 own1");
    wait_for_status(&deployment, "Nothing is behind.");

    deployment.stop("console");
    deployment.installation.flags.truncate(2);
    deployment.add("console");
    deployment.wait_until_ready();
    deployment.manage(&format!("rules apply {other}"));
}

#[test]
fn a_console_with_older_rule_files_deploys_nothing_until_they_are_written_again() {
    let [old, new] = [(); 2].map(|()| TempDir::new().unwrap());
    let flag = |folder: &TempDir| format!("--rules-dir={}", folder.path().display());
    write_like_config_map(old.path(), &[("a.epl", &rule_above(1))]);
    write_like_config_map(new.path(), &[("a.epl", &rule_above(2)), ("b.epl", &rule_above(2))]);
    let mut installation = Installation::new(&["--partitions", "1"]);
    installation.flags.push(flag(&old));
    let mut deployment = Deployment::start(installation, 1);
    wait_for_versions(&deployment, "a1");

    let old_flag = deployment.installation.flags.pop().unwrap();
    let newer = deployment.installation.serve(&["console", &flag(&new)]);
    wait_for_versions(&deployment, "a2 b1");
    drop(newer);
    deployment.stop("console");
    deployment.installation.flags.push(old_flag);
    deployment.add("console");
    deployment.wait_until_ready();
    wait_for_status(&deployment, "it is older than what runs");
    wait_for_versions(&deployment, "a2 b1");

    write_like_config_map(old.path(), &[("a.epl", &rule_above(1))]);
    wait_for_versions(&deployment, "a3");
}
