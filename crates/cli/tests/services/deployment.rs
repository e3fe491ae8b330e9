//! Test helpers that run each component as a process, and compare results with `portent run`.

use std::collections::{BTreeMap, BTreeSet};

use portent_testing::{Nats, Process, WAIT_TIMEOUT, free_address};
use serde_json::Value;

use crate::harness::{
    Installation, Service, command, error_of, json_lines, portent, terminate, wait_until,
};

/// The components that a deployment starts by itself: all but the optimizer.
pub(crate) const COMPONENTS: [&str; 6] =
    ["ingest", "semantic", "matcher", "predictor", "alarm-sink", "console"];

/// An installation with each of [`COMPONENTS`] running as its own process.
pub(crate) struct Deployment {
    /// The replicas by component. This field comes first, so that they are dropped before NATS is.
    pub(crate) replicas: BTreeMap<&'static str, Vec<Service>>,
    pub(crate) installation: Installation,
    pub(crate) partitions: u32,
    /// The address of the console's API. It stays the same when the console is restarted.
    api: String,
    /// The address of ingest's HTTP listener. It stays the same when ingest is restarted.
    http: String,
}

impl Deployment {
    /// Starts a deployment on the replay clock.
    pub(crate) fn replay(nats: Nats, key_field: &str, partitions: u32) -> Self {
        let count = partitions.to_string();
        let flags = ["--clock", "replay", "--key-field", key_field, "--partitions", &count];
        Self::start(Installation::on(nats, &flags), partitions)
    }

    pub(crate) fn start(installation: Installation, partitions: u32) -> Self {
        let [api, http] = [(); 2].map(|()| free_address().to_string());
        let mut deployment =
            Self { replicas: BTreeMap::new(), installation, partitions, api, http };
        deployment.start_all();
        deployment
    }

    /// Starts one more replica of a component.
    pub(crate) fn add(&mut self, component: &'static str) {
        let flags = [component, "--api-listen", &self.api, "--http-listen", &self.http];
        self.replicas.entry(component).or_default().push(self.installation.spawn(&flags));
    }

    /// Removes and returns a component's oldest replica. Dropping the result kills the process.
    pub(crate) fn remove(&mut self, component: &'static str) -> Service {
        self.replicas.entry(component).or_default().remove(0)
    }

    /// Stops the oldest replica cleanly, so that it hands over its partitions.
    pub(crate) fn stop(&mut self, component: &'static str) {
        terminate(&mut self.remove(component));
    }

    /// Stops every replica of [`COMPONENTS`], ingest's first.
    pub(crate) fn stop_all(&mut self) {
        for component in COMPONENTS {
            while !self.replicas[component].is_empty() {
                self.stop(component);
            }
        }
    }

    /// Starts one replica of each of [`COMPONENTS`], and waits until they are ready.
    pub(crate) fn start_all(&mut self) {
        COMPONENTS.into_iter().for_each(|component| self.add(component));
        self.wait_until_ready();
    }

    pub(crate) fn wait_until_ready(&mut self) {
        self.replicas.values_mut().flatten().for_each(Service::wait_until_ready);
    }

    /// Runs a command that takes `--server`, and returns its output. `line` is split at spaces.
    #[track_caller]
    pub(crate) fn manage(&self, line: &str) -> String {
        portent(&Vec::from_iter(line.split(' ').chain(["--server", &self.server()])))
    }

    /// As [`Self::manage`], for a command that must fail. Returns its errors.
    #[track_caller]
    pub(crate) fn refusal(&self, line: &str) -> String {
        error_of(&Vec::from_iter(line.split(' ').chain(["--server", &self.server()])))
    }

    /// As [`Self::manage`], with the output as JSON lines.
    #[track_caller]
    pub(crate) fn list(&self, line: &str) -> Vec<Value> {
        json_lines(&self.manage(&format!("{line} --format jsonl")))
    }

    /// Writes a temporary file, and returns its path.
    pub(crate) fn file(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        self.installation.file(name, content)
    }

    /// The oldest replica of a component.
    pub(crate) fn first(&self, component: &str) -> &Service {
        &self.replicas[component][0]
    }

    /// Waits until a component's replicas have shared out all its partitions evenly.
    pub(crate) fn wait_until_balanced(&self, component: &str) {
        let replicas = &self.replicas[component];
        let stages = match component {
            "ingest" | "console" | "optimizer" => &[][..],
            "matcher" => &["matcher", "matcher-shared"],
            _ => &[component],
        };
        for stage in stages {
            wait_until(&format!("the replicas of {stage} to settle"), || {
                let label = format!("stage=\"{stage}\"");
                let held =
                    replicas.iter().map(|replica| replica.metric("portent_partitions", &label));
                let held: Vec<u32> = held.map(|count| count as u32).collect();
                let is_fair =
                    held.iter().all(|count| *count >= self.partitions / held.len() as u32);
                is_fair && held.iter().sum::<u32>() == self.partitions
            });
        }
    }

    /// The console's URL.
    pub(crate) fn server(&self) -> String {
        format!("http://{}", self.api)
    }

    /// The URL of ingest's HTTP listener.
    pub(crate) fn ingest_url(&self) -> String {
        format!("http://{}", self.http)
    }

    /// Applies the rule file at this path.
    pub(crate) fn apply(&self, rules: &str) {
        portent(&["rules", "apply", rules, "--server", &self.server()]);
    }

    /// Applies a catalog. `text` is its TOML, without the first line `version = 1`.
    pub(crate) fn apply_catalog(&self, text: &str) {
        let file = self.file("catalog.toml", format!("version = 1\n{text}"));
        portent(&["catalog", "apply", &file, "--server", &self.server()]);
    }

    /// Sends the file of events at this path to ingest.
    pub(crate) fn send(&self, events: &str) {
        portent(&["send", "--events", events, "--to", &self.ingest_url()]);
    }

    /// Starts `portent tail` for all results from the start, with ids.
    pub(crate) fn tail(&self, flags: &[&str]) -> Process {
        let mut tail = command(&["tail", "--server", &self.server(), "--from-start", "--ids"]);
        Process::start(tail.args(["--format", "jsonl", "--forecasts", "all"]).args(flags))
    }

    /// Asserts that `tail` gives the expected lines, and that a second `tail` finds no more.
    pub(crate) fn assert_results(&self, expected: &Results, tail: &Process) {
        let (mut count, mut last_growth) = (0, std::time::Instant::now());
        while count < expected.0.len() && last_growth.elapsed() < WAIT_TIMEOUT / 2 {
            std::thread::sleep(std::time::Duration::from_millis(200));
            let now = tail.output().matches('\n').count();
            if std::mem::replace(&mut count, now) < now {
                last_growth = std::time::Instant::now();
            }
        }
        Results::of_tail(&tail.output()).assert_equals(expected);
        let mut again = self.tail(&["--idle-exit", "2s"]);
        assert!(again.wait().success());
        Results::of_tail(&again.output()).assert_equals(expected);
    }
}

/// Results as JSON lines, sorted because results from different partitions have no fixed order.
pub(crate) struct Results(pub(crate) Vec<String>);

impl Results {
    /// The results of `portent run` on the files at these paths.
    pub(crate) fn of_run(rules: &str, events: &str, key_field: &str) -> Self {
        let mut args = vec!["run", "--rules", rules, "--events", events, "--key-field", key_field];
        args.extend(["--format", "jsonl", "--forecasts", "all"]);
        Self::sorted(json_lines(&portent(&args)))
    }

    /// Parses the output of `tail --ids`, checks that no id repeats, and drops what `--ids` adds.
    pub(crate) fn of_tail(output: &str) -> Self {
        let (mut lines, mut ids) = (json_lines(output), BTreeSet::new());
        for line in lines.iter_mut().filter_map(Value::as_object_mut) {
            let id = line.remove("id").expect("every line has an id").to_string();
            assert!(ids.insert(id.clone()), "the id {id} is repeated");
            line.retain(|key, _| !["set", "version", "entity"].contains(&key.as_str()));
        }
        Self::sorted(lines)
    }

    pub(crate) fn sorted(lines: Vec<Value>) -> Self {
        let mut lines: Vec<String> = lines.iter().map(Value::to_string).collect();
        lines.sort_unstable();
        Self(lines)
    }

    /// How many lines are of this kind and rule.
    pub(crate) fn count(&self, kind: &str, rule: &str) -> usize {
        let wanted = [format!("\"kind\":\"{kind}\""), format!("\"rule\":\"{rule}\"")];
        self.0.iter().filter(|line| wanted.iter().all(|part| line.contains(part))).count()
    }

    /// How many alarms a rule of the simulated fleet should raise. One sensor's matches form one
    /// alarm as long as they are less than five minutes apart.
    pub(crate) fn alarm_count(&self, rule: &str) -> usize {
        const OFF_DELAY_MS: i64 = 5 * 60_000;
        let lines = self.0.iter().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let matches = lines.filter(|line| line["kind"] == "match" && line["rule"] == rule);
        let mut moments = Vec::from_iter(matches.map(|line| {
            // Ignore the sensor (`mac`) for `rough_road`, which has one alarm for all of a
            // vehicle's sensors.
            let mac = (rule != "rough_road").then(|| line["fields"]["mac"].to_string());
            let sensor = (line["fields"]["vehicle"].to_string(), mac);
            (sensor, line["time"].as_i64().unwrap())
        }));
        moments.sort();
        moments.chunk_by(|a, b| a.0 == b.0 && b.1 - a.1 < OFF_DELAY_MS).count()
    }

    pub(crate) fn assert_equals(&self, expected: &Self) {
        let only_in = |a: &Self, b: &Self| {
            let lines = a.0.iter().filter(|line| b.0.binary_search(line).is_err());
            lines.take(5).cloned().collect::<Vec<_>>().join("\n")
        };
        assert!(
            self.0 == expected.0,
            "{} lines, where `run` has {}\nmissing:\n{}\nunexpected:\n{}",
            self.0.len(),
            expected.0.len(),
            only_in(expected, self),
            only_in(self, expected)
        );
    }
}
