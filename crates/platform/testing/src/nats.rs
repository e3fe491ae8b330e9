//! Runs nats-server, alone or as a cluster.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::net::{free_address, http_get};
use crate::process::Process;
use crate::wait::wait_for;

/// One or more servers with JetStream on files. `nats-server` comes from `PATH`.
pub struct Nats {
    nodes: Vec<Node>,
    /// The temporary folder that holds every server's files.
    folder: TempDir,
    /// The text of the servers' configuration file. Empty for none.
    config: String,
}

/// One server: its addresses for clients, for other servers and for monitoring, and its process.
struct Node {
    client_address: SocketAddr,
    cluster_address: SocketAddr,
    monitoring_address: SocketAddr,
    process: Option<Process>,
}

impl Nats {
    /// Starts one server, and waits until it is ready.
    pub fn start() -> Self {
        Self::cluster(1)
    }

    /// Starts a cluster, and waits until it is ready.
    pub fn cluster(size: usize) -> Self {
        Self::with_config(size, "")
    }

    /// As [`Self::cluster`], with `config` as each server's configuration file.
    pub fn with_config(size: usize, config: &str) -> Self {
        let node = |_| {
            let [clients, routes, monitor] = [(); 3].map(|()| free_address());
            Node {
                client_address: clients,
                cluster_address: routes,
                monitoring_address: monitor,
                process: None,
            }
        };
        let mut nats = Self {
            nodes: (0..size).map(node).collect(),
            folder: TempDir::new().unwrap(),
            config: config.to_owned(),
        };
        nats.start_all();
        nats
    }

    /// Every server's address, separated by commas.
    pub fn url(&self) -> String {
        self.urls(|node| node.client_address)
    }

    /// The process id of the server numbered `node`. `None` if it has been killed.
    pub fn id(&self, node: usize) -> Option<u32> {
        self.nodes[node].process.as_ref().map(Process::id)
    }

    /// The folder of a server's files.
    pub fn store_dir(&self, node: usize) -> PathBuf {
        self.folder.path().join(format!("node{node}"))
    }

    /// Ends a server with SIGKILL.
    pub fn kill(&mut self, node: usize) {
        self.nodes[node].process = None;
    }

    /// Starts a killed server again with its files, and waits until it has caught up.
    pub fn restart(&mut self, node: usize) {
        self.spawn(node);
        self.wait_until_healthy(node);
    }

    /// Starts every server. None may be running.
    pub fn start_all(&mut self) {
        (0..self.nodes.len()).for_each(|node| self.spawn(node));
        (0..self.nodes.len()).for_each(|node| self.wait_until_healthy(node));
    }

    /// Waits until a stream has a leader in the cluster, and returns that server's number.
    pub fn leader(&self, stream: &str) -> usize {
        wait_for(&format!("a leader of {stream}"), || {
            let (_, body) =
                self.nodes.iter().find_map(|n| http_get(n.monitoring_address, "/jsz?streams=1"))?;
            let report: serde_json::Value = serde_json::from_str(&body).ok()?;
            let streams = report["account_details"][0]["stream_detail"].as_array()?;
            let details = streams.iter().find(|details| details["name"] == stream)?;
            details["cluster"]["leader"].as_str()?.strip_prefix("node")?.parse().ok()
        })
    }

    fn urls(&self, address: impl Fn(&Node) -> SocketAddr) -> String {
        let urls = self.nodes.iter().map(|node| format!("nats://{}", address(node)));
        urls.collect::<Vec<_>>().join(",")
    }

    fn spawn(&mut self, node: usize) {
        let name = format!("node{node}");
        let Node {
            client_address: clients,
            cluster_address: routes,
            monitoring_address: monitor,
            ..
        } = &self.nodes[node];
        let mut command = Command::new("nats-server");
        command.args(["-js", "--name", &name, "--addr", "127.0.0.1"]);
        command.args(["--port", &clients.port().to_string()]);
        command.args(["--http_port", &monitor.port().to_string()]);
        command.arg("--store_dir").arg(self.store_dir(node));
        if !self.config.is_empty() {
            let file = self.folder.path().join("nats.conf");
            std::fs::write(&file, &self.config).unwrap();
            command.arg("--config").arg(file);
        }
        if self.nodes.len() > 1 {
            command.args(["--cluster_name", "test", "--cluster", &format!("nats://{routes}")]);
            command.args(["--routes", &self.urls(|node| node.cluster_address)]);
        }
        self.nodes[node].process = Some(Process::start(&mut command));
    }

    fn wait_until_healthy(&self, node: usize) {
        wait_for("nats-server to be healthy", || {
            http_get(self.nodes[node].monitoring_address, "/healthz")
                .filter(|(status, _)| *status == 200)
        });
    }
}
