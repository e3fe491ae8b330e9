//! Runs the rendered Helm chart's pods as local processes, changing only addresses and paths.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use portent_testing::{Process, free_address};
use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;

pub(super) const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/chart");

/// The standard output of a command that must succeed.
#[track_caller]
pub(super) fn output_of(command: &mut Command) -> String {
    let mut process = Process::start(command);
    assert!(process.wait().success(), "{}", process.output());
    process.output()
}

/// The Kubernetes objects that `helm template` makes of the chart with these flags.
pub(super) fn render(flags: &[&str]) -> Vec<Value> {
    let text = output_of(
        Command::new("helm").args(["template", "portent", CHART, "-n", "plant"]).args(flags),
    );
    let documents =
        serde_norway::Deserializer::from_str(&text).map(|it| Value::deserialize(it).unwrap());
    documents.filter(|object| !object.is_null()).collect()
}

/// The elements of a JSON array, or none if the value is not one.
pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The text of a JSON string. Panics for any other value.
pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

/// Stands in for Kubernetes: runs the rendered objects' pods as local processes.
pub(super) struct Cluster {
    pub(super) objects: Vec<Value>,
    /// For each pod and each port that its container declares, the local port that replaces it.
    ports: BTreeMap<(String, u64), u16>,
    /// Holds the files of the pods' volumes.
    pub(super) folder: TempDir,
}

impl Cluster {
    pub(super) fn new(objects: Vec<Value>) -> Self {
        let mut ports = BTreeMap::new();
        for (pod, spec) in pods(&objects) {
            let declared = items(&spec["containers"][0]["ports"])
                .map(|it| it["containerPort"].as_u64().unwrap());
            ports.extend(declared.map(|port| ((pod.clone(), port), free_address().port())));
        }
        Self { objects, ports, folder: TempDir::new().unwrap() }
    }

    pub(super) fn pods(&self) -> Vec<String> {
        pods(&self.objects).map(|(name, _)| name).collect()
    }

    pub(super) fn container(&self, pod: &str) -> &Value {
        &self.spec(pod)["containers"][0]
    }

    pub(super) fn spec(&self, pod: &str) -> &Value {
        pods(&self.objects).find(|(name, _)| name == pod).unwrap().1
    }

    /// The local address, `localhost:PORT`, that stands in for the pod's port called `name`.
    pub(super) fn address(&self, pod: &str, name: &str) -> String {
        let port = items(&self.container(pod)["ports"]).find(|port| port["name"] == name).unwrap();
        let declared = port["containerPort"].as_u64().unwrap();
        format!("localhost:{}", self.ports[&(pod.to_owned(), declared)])
    }

    /// The keys and decoded values of a Secret or a ConfigMap.
    pub(super) fn data(&self, kind: &str, name: &str) -> BTreeMap<String, String> {
        let object =
            self.objects.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name);
        let data =
            object.unwrap_or_else(|| panic!("there is no {kind} {name}"))["data"].as_object();
        let read = |value| match kind {
            "Secret" => String::from_utf8(BASE64_STANDARD.decode(text(value)).unwrap()).unwrap(),
            _ => text(value).to_owned(),
        };
        data.unwrap().iter().map(|(key, value)| (key.clone(), read(value))).collect()
    }

    /// Writes a pod's volumes to local folders, and returns its container's command with the
    /// environment but no arguments.
    pub(super) fn command(&self, pod: &str) -> Command {
        let container = self.container(pod);
        let program =
            if container["name"] == "nats" { "nats-server" } else { env!("CARGO_BIN_EXE_portent") };
        let mut command = Command::new(program);
        for variable in items(&container["env"]) {
            let secret = &variable["valueFrom"]["secretKeyRef"];
            let field = &variable["valueFrom"]["fieldRef"];
            let value = match variable["value"].as_str() {
                Some(value) => self.localize(pod, value),
                None if field["fieldPath"] == "metadata.name" => pod.to_owned(),
                None => self.data("Secret", text(&secret["name"]))[text(&secret["key"])].clone(),
            };
            command.env(text(&variable["name"]), value);
        }
        for mount in items(&container["volumeMounts"]) {
            let folder = PathBuf::from(self.localize(pod, text(&mount["mountPath"])));
            std::fs::create_dir_all(&folder).unwrap();
            // Only Secret and ConfigMap volumes have files to write. Persistent volumes, which
            // `volumes` does not list, and `emptyDir` volumes start empty.
            let Some(volume) = items(&self.spec(pod)["volumes"])
                .find(|it| it["name"] == mount["name"] && it["emptyDir"].is_null())
            else {
                continue;
            };
            let (secret, map) = (&volume["secret"], &volume["configMap"]);
            let mut files = match secret["secretName"].as_str() {
                Some(name) => self.data("Secret", name),
                None => self.data("ConfigMap", text(&map["name"])),
            };
            if secret["items"].is_array() {
                files = items(&secret["items"])
                    .map(|it| (text(&it["path"]).into(), files[text(&it["key"])].clone()))
                    .collect();
            }
            for (name, content) in files {
                let content = if secret.is_null() { self.localize(pod, &content) } else { content };
                std::fs::write(folder.join(name), content).unwrap();
            }
        }
        command
    }

    pub(super) fn start(&self, pod: &str) -> Process {
        let args = items(&self.container(pod)["args"]).map(|it| self.localize(pod, text(it)));
        Process::start(self.command(pod).args(args))
    }

    /// Replaces the cluster's addresses and a pod's mount paths in `text` with local ones.
    pub(super) fn localize(&self, pod: &str, text: &str) -> String {
        let mut text = text.to_owned();
        for ((owner, port), local) in &self.ports {
            let host = format!("{owner}.portent-nats.plant.svc:{port}");
            text = text.replace(&host, &format!("localhost:{local}"));
            if owner == pod {
                for any in ["0.0.0.0", "[::]"] {
                    text = text.replace(&format!("{any}:{port}"), &format!("127.0.0.1:{local}"));
                }
            }
        }
        for mount in items(&self.container(pod)["volumeMounts"]) {
            let local = self.folder.path().join(pod).join(self::text(&mount["name"]));
            text = text.replace(self::text(&mount["mountPath"]), local.to_str().unwrap());
        }
        text
    }
}

/// The name and spec of each pod. A Deployment gets one pod, with the Deployment's name.
fn pods(objects: &[Value]) -> impl Iterator<Item = (String, &Value)> {
    objects.iter().flat_map(|object| {
        let (name, spec) = (text(&object["metadata"]["name"]), &object["spec"]);
        let names = match text(&object["kind"]) {
            "Deployment" => vec![name.to_owned()],
            "StatefulSet" => {
                (0..spec["replicas"].as_u64().unwrap()).map(|it| format!("{name}-{it}")).collect()
            }
            _ => Vec::new(),
        };
        names.into_iter().map(move |name| (name, &spec["template"]["spec"]))
    })
}
