//! The processor time and memory of processes, from Linux's `/proc`.

use crate::deployment::Deployment;

/// Each process's name and id, and the processor time that it had used when measuring began.
pub(crate) struct ProcessUsage(Vec<(&'static str, u32, f64)>);

impl ProcessUsage {
    /// Starts measuring each component's first replica, NATS and the benchmark itself.
    pub(crate) fn from_now(deployment: &Deployment) -> Self {
        let services = deployment.replicas.iter().map(|(name, replicas)| (*name, replicas[0].id()));
        let nats = ("nats-server", deployment.installation.nats.id(0).unwrap());
        let all = services.chain([nats, ("benchmark", std::process::id())]);
        Self(all.map(|(name, id)| (name, id, processor_seconds(id))).collect())
    }

    /// For each process: its name, its processor seconds since measuring began, and its megabytes.
    /// `memory` names the line of `/proc/ID/status` to read, such as `VmRSS:`.
    pub(crate) fn until_now(&self, memory: &str) -> Vec<(&'static str, f64, f64)> {
        let since =
            |&(name, id, before)| (name, processor_seconds(id) - before, megabytes(id, memory));
        self.0.iter().map(since).collect()
    }
}

/// A process's user and system time so far. `/proc` gives them in hundredths of a second.
fn processor_seconds(id: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{id}/stat")).unwrap();
    let ticks = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2);
    ticks.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}

/// The memory size on the named line of a process's `/proc/ID/status`.
fn megabytes(id: u32, line: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{id}/status")).unwrap();
    let kibibytes = status.split(line).nth(1).and_then(|rest| rest.split_whitespace().next());
    kibibytes.unwrap().parse::<f64>().unwrap() * 1_024e-6
}
