//! The image under containerd, with what the DaemonSet gives it and no more. The test plays the kubelet.

use std::process::Child;

use serde_json::json;
use tracer_tests::oracle::keyed_number;
use tracer_tests::pod::Container;

use super::*;

const MANIFEST: &str = include_str!("../../../../packaging/daemonset.yaml");
const EVERYTHING: &str = include_str!("../../../../packaging/everything.yaml");
/// Stands for the volume of a Secret, which is empty until that is made.
const SECRET: &str = "/tmp/secret";
const CTR: &str = "/opt/ctr run --snapshotter native --detach";
/// What containerd grants unless it is told otherwise.
const USUAL_CAPABILITIES: &str = "CHOWN DAC_OVERRIDE FSETID FOWNER MKNOD NET_RAW SETGID SETUID SETFCAP SETPCAP NET_BIND_SERVICE SYS_CHROOT KILL AUDIT_WRITE";

struct Containerd(Child);

impl Containerd {
    fn start() -> Self {
        // The guest has no network for the CRI, and no overlay file system.
        fs::write(
            "/tmp/containerd.toml",
            "version = 2\ndisabled_plugins = ['io.containerd.grpc.v1.cri']",
        )
        .unwrap();
        let mut daemon = Command::new("/opt/containerd");
        daemon.args([
            "--config=/tmp/containerd.toml",
            "--log-level=fatal",
            "--root=/tmp/containerd",
        ]);
        let daemon = Self(daemon.env("PATH", "/opt:/usr/bin").spawn().unwrap());
        wait_until("containerd listens", || {
            fs::exists("/run/containerd/containerd.sock").unwrap()
        });
        daemon
    }
}

impl Drop for Containerd {
    fn drop(&mut self) {
        let remove = "for id in $(/opt/ctr task ls -q); do /opt/ctr task rm -f $id; done 2>/dev/null; rm -rf /var/lib/tracer";
        let _ = Command::new("sh").args(["-c", remove]).status();
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// `ctr run`'s flags for a pod's one container.
fn flags(pod: &Value) -> String {
    let container = &pod["containers"][0];
    let security = &container["securityContext"];
    let expected = json!({
        "runAsUser": 0, "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true,
        "capabilities": {"drop": ["ALL"], "add": security["capabilities"]["add"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    assert_eq!([security, &pod["hostPID"]], [&expected, &json!(true)]);
    let mut flags =
        vec!["--read-only --seccomp --with-ns pid:/proc/1/ns/pid --with-ns cgroup:".to_owned()];
    flags.extend(
        USUAL_CAPABILITIES
            .split(' ')
            .map(|name| format!("--cap-drop CAP_{name}")),
    );
    flags.extend(
        (security["capabilities"].rows("add").iter())
            .map(|name| format!("--cap-add CAP_{}", text(name))),
    );
    for mount in container.rows("volumeMounts") {
        let volume = pod
            .rows("volumes")
            .iter()
            .find(|it| it["name"] == mount["name"]);
        let source = match volume.unwrap() {
            volume if volume["secret"]["optional"] == true => SECRET,
            volume => text(&volume["hostPath"]["path"]),
        };
        fs::create_dir_all(source).unwrap();
        let mode = if mount["readOnly"] == true {
            "ro"
        } else {
            "rw"
        };
        flags.push(format!(
            "--mount type=bind,src={source},dst={},options=rbind:{mode}",
            text(&mount["mountPath"])
        ));
    }
    flags.push(format!(
        "--memory-limit {}",
        bytes(&container["resources"]["limits"]["memory"])
    ));
    flags.join(" ")
}

fn arguments(container: &Value) -> String {
    let args: Vec<_> = container.rows("args").iter().map(text).collect();
    format!("'{}'", args.join("' '")).replace("$(NODE_NAME)", "node-7")
}

/// The workload is spinning in the pod `cart-0`.
fn its_patch_turns_everything_on(mut set: Value, own: &Container) {
    for change in serde_yaml_ng::from_str::<Vec<Value>>(EVERYTHING).unwrap() {
        let (path, value) = (text(&change["path"]), change["value"].clone());
        match (text(&change["op"]), path.strip_suffix("/-")) {
            ("add", Some(list)) => {
                (set.pointer_mut(list).and_then(Value::as_array_mut).unwrap()).push(value)
            }
            ("replace", None) => *set.pointer_mut(path).unwrap() = value,
            _ => panic!("{change}"),
        }
    }
    let pod = &set["spec"]["template"]["spec"];
    let (spec, id) = (&pod["containers"][0], &own.id);
    shell(&format!(
        "/opt/ctr task rm -f {id}; /opt/ctr container rm {id}; rm /var/lib/tracer/*"
    ));
    shell(&format!(
        "{CTR} --null-io {} {} {id} tracer {} --interval 1s --pod cart",
        flags(pod),
        text(&spec["image"]),
        arguments(spec)
    ));
    let read =
        format!("/opt/ctr task exec --exec-id read {id} tracer profile -i /var/lib/tracer || true");
    wait_until("another container's function is stored", || {
        std::thread::sleep(std::time::Duration::from_secs(3));
        shell(&read).contains("workload::main")
    });
}

fn bytes(quantity: &Value) -> u64 {
    text(quantity)
        .strip_suffix("Mi")
        .unwrap()
        .parse::<u64>()
        .unwrap()
        << 20
}

#[test]
#[ignore = "needs a guest"]
fn the_image_names_a_throttled_container_under_the_default_seccomp_profile() {
    let set: Value = serde_yaml_ng::from_str(MANIFEST.rsplit_once("---").unwrap().1).unwrap();
    let pod = &set["spec"]["template"]["spec"];
    let (spec, _daemon) = (&pod["containers"][0], Containerd::start());
    let image = text(&spec["image"]);
    let (own, cart) = (
        Container::new("tracer/tracer-x2x9k/tracer", 'a'),
        Container::new("shop/cart-0/redis", 'b'),
    );
    shell("/opt/ctr image import --snapshotter native /opt/image.tar");

    let args = arguments(spec);
    // The maps are as large as on the largest node.
    shell(&format!(
        "{CTR} --log-uri file:///tmp/log {} --cgroup {} {image} {} tracer {args} --max-threads 40000 --interval 1s",
        flags(pod),
        own.path(),
        own.id
    ));
    own.link();
    shell(&format!(
        "{CTR} --null-io --cpu-quota 20000 --cpu-period 100000 --mount type=bind,src=/opt,dst=/opt,options=rbind --cgroup {} {image} {} /opt/workload spin",
        cart.path(),
        cart.id
    ));
    cart.link();
    let cgroup = format!("/sys/fs/cgroup{}", own.path());
    let pid = fs::read_to_string(format!("{cgroup}/cgroup.procs")).unwrap();
    let mut finding = Value::Null;
    wait_until("the quota is found", || {
        let status = fs::read_to_string(format!("/proc/{}/status", pid.trim()));
        let status = status.unwrap_or_else(|_| panic!("{}", shell("cat /tmp/log")));
        assert!(status.contains("CapEff:\t000000c000000000") && status.contains("Seccomp:\t2"));
        std::thread::sleep(std::time::Duration::from_secs(3));
        let exec = format!(
            "/opt/ctr task exec --exec-id report {} tracer report /var/lib/tracer --pod cart 2>/dev/null || true",
            own.id
        );
        finding =
            serde_json::from_str::<Value>(&shell(&exec)).unwrap_or_default()["findings"][0].clone();
        finding["kind"] == "quota_throttling"
    });
    let words = "in container shop/cart-0/redis was held back by a CPU quota of 0.2 CPUs.";
    assert!(text(&finding["summary"]).ends_with(words), "{finding}");
    assert_eq!(finding["host"], "node-7");

    let (in_pod, port) = (format!("nsenter -n -t {}", pid.trim()), &spec["ports"][0]);
    let status = |host: &str, path: &str, token: &str| {
        let request = format!(
            "exec 3<>/dev/tcp/{host}/{}; printf \"GET {path} HTTP/1.0\\r\\nAuthorization: Bearer {token}\\r\\n\\r\\n\" >&3; head -1 <&3",
            port["containerPort"],
        );
        shell(&format!("{in_pod} bash -c '{request}'"))[9..12].to_owned()
    };
    const TOKEN: &str = "0123456789abcdef";
    for host in ["127.0.0.1", "::1"] {
        for probe in ["readinessProbe", "livenessProbe"] {
            let get = &spec[probe]["httpGet"];
            assert_eq!(get["port"], port["name"]);
            assert_eq!(status(host, text(&get["path"]), ""), "200");
        }
        assert_eq!(status(host, "/metrics", ""), "401");
    }
    fs::write(format!("{SECRET}/token"), TOKEN).unwrap();
    assert_eq!(status("::1", "/metrics", TOKEN), "200");
    let [now, peak] = ["current", "peak"].map(|file| {
        shell(&format!("cat {cgroup}/memory.{file}"))
            .trim()
            .parse::<u64>()
            .unwrap()
    });
    println!(
        "the container takes {} MiB, and took {} MiB at most",
        now >> 20,
        peak >> 20
    );
    assert!(now < bytes(&spec["resources"]["requests"]["memory"]));
    assert_eq!(keyed_number(format!("{cgroup}/memory.events"), "max"), 0);
    its_patch_turns_everything_on(set.clone(), &own);
}
