//! `hack/tools`, with the projects' release sites played by a loopback server.

use std::{
    env, fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use tempfile::TempDir;

use crate::env::{assert_fails, project_file, run_command};

const PROGRAMS: [&str; 5] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"];
const UTILITIES: &str = "awk bash chmod curl dirname gzip head ln mkdir mktemp mv rm sed sort tail tar";

/// A machine with no conda, on the platform that its `uname` says.
struct Host {
    dir: TempDir,
    site: String,
}

impl Host {
    fn new(system: &str, processor: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let host = Self { dir, site: format!("http://{}", listener.local_addr().unwrap()) };
        let files = host.path("site");
        thread::spawn(move || serve(&listener, &files));

        fs::create_dir(host.path("path")).unwrap();
        let find = |name| {
            env::split_paths(&env::var_os("PATH").unwrap()).map(|dir| dir.join(name)).find(|it| it.exists())
        };
        let digest = find("sha256sum").or_else(|| find("shasum"));
        for utility in UTILITIES.split(' ').map(find).chain([digest]) {
            let utility = utility.expect("a utility that hack/tools needs is missing");
            symlink(&utility, host.path("path").join(utility.file_name().unwrap())).unwrap();
        }
        host.script("path/uname", &format!("if [ $1 = -s ]; then echo {system}; else echo {processor}; fi"));
        host
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn script(&self, name: &str, body: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        // A file that this process had open for writing could be "busy" when run, since other tests fork.
        fs::write(self.path("draft"), format!("#!/bin/sh\n{body}\n")).unwrap();
        fs::set_permissions(self.path("draft"), fs::Permissions::from_mode(0o755)).unwrap();
        assert!(Command::new("cp").arg(self.path("draft")).arg(self.path(name)).status().unwrap().success());
    }

    /// Lays out stand-ins for the programs, and their checksums, as the two projects do.
    fn publish(&self, arch: &str) {
        let (kubernetes, etcd) =
            (format!("site/v1.34.3/bin/linux/{arch}"), format!("etcd-v3.6.5-linux-{arch}"));
        for program in PROGRAMS {
            let dir = if program == "etcd" { format!("site/v3.6.5/{etcd}") } else { kubernetes.clone() };
            self.script(&format!("{dir}/{program}"), &format!("echo {program} for {arch}"));
        }
        let steps = format!(
            r#"set -e; sum() {{ if command -v sha256sum >/dev/null; then sha256sum "$@"; else shasum -a 256 "$@"; fi; }}
            for file in {kubernetes}/*; do sum "$file" | cut -d ' ' -f 1 | tr -d '\n' >"$file.sha256"; done
            cd site/v3.6.5; tar -czf {etcd}.tar.gz {etcd}; echo other >other.zip; sum other.zip {etcd}.tar.gz >SHA256SUMS"#
        );
        assert!(
            Command::new("sh").args(["-c", &steps]).current_dir(self.dir.path()).status().unwrap().success()
        );
    }

    fn command(&self, script: &str) -> Command {
        let mut command = Command::new(project_file("hack").join(script));
        command.env_clear().env("PATH", self.path("path")).env("HOME", self.path("a home"));
        command.current_dir(self.dir.path()).env("CDPATH", ".");
        command.env("KUBERNETES_RELEASES_URL", &self.site).env("ETCD_RELEASES_URL", &self.site);
        command.env("HELM_RELEASES_URL", &self.site).env("KIND_RELEASES_URL", &self.site);
        command
    }
}

fn serve(listener: &TcpListener, files: &Path) {
    for mut stream in listener.incoming().flatten() {
        let head: Vec<_> = BufReader::new(&stream)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let file = fs::read(files.join(head[0].split(' ').nth(1).unwrap().trim_start_matches('/')));
        let (status, body) = file.map_or(("404 Not Found", Vec::new()), |body| ("200 OK", body));
        write!(stream, "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len())
            .unwrap();
        stream.write_all(&body).unwrap();
    }
}

#[test]
fn downloads_the_releases_for_its_platform_once() {
    for (processor, arch) in [("x86_64", "amd64"), ("aarch64", "arm64")] {
        let host = Host::new("Linux", processor);
        host.publish(arch);
        let dir = run_command(&mut host.command("tools")).unwrap();
        for program in PROGRAMS {
            assert_eq!(
                run_command(&mut Command::new(Path::new(&dir).join(program))),
                Ok(format!("{program} for {arch}"))
            );
        }
        fs::remove_dir_all(host.path("site")).unwrap();
        assert_eq!(run_command(&mut host.command("tools")), Ok(dir));
    }
}

#[test]
fn downloads_helm_and_kind_if_their_checksums_are_right() {
    let (host, archive) = (Host::new("Linux", "x86_64"), "helm-v4.2.0-linux-amd64.tar.gz");
    host.script("site/linux-amd64/helm", "echo a helm");
    host.script("site/v0.31.0/kind-linux-amd64", "echo a kind");
    let run = |steps: String| {
        run_command(Command::new("sh").args(["-c", &steps]).current_dir(host.path("site"))).unwrap()
    };
    run(format!("tar -czf {archive} linux-amd64"));
    for (program, file) in [("helm", archive), ("kind", "v0.31.0/kind-linux-amd64")] {
        run(format!("echo 0 >{file}.sha256sum"));
        assert_fails(host.command("tools").arg(program), &format!("the checksum of {program}"));
        run(format!("(sha256sum {file} || shasum -a 256 {file}) >{file}.sha256sum"));
        let path = run_command(host.command("tools").arg(program)).unwrap();
        assert_eq!(run_command(&mut Command::new(path)), Ok(format!("a {program}")));
    }
}

#[test]
fn keeps_nothing_that_fails_its_checksum() {
    for (file, program) in [
        ("v1.34.3/bin/linux/amd64/kube-scheduler", "kube-scheduler"),
        ("v3.6.5/etcd-v3.6.5-linux-amd64.tar.gz", "etcd"),
    ] {
        let host = Host::new("Linux", "x86_64");
        host.publish("amd64");
        fs::write(host.path("site").join(file), "tampered").unwrap();
        assert_fails(&mut host.command("tools"), &format!("the checksum of {program}"));
        let bin = host.path("a home/.cache/machinist/kubernetes-1.34.3-linux-amd64/bin");
        assert!(bin.join("kube-apiserver").exists() && !bin.join(program).exists());
    }
}

#[test]
fn turns_to_the_releases_when_conda_has_no_package() {
    let host = Host::new("Linux", "aarch64");
    host.script("path/micromamba", "echo nothing provides it; exit 1");
    assert_fails(&mut host.command("tools"), "cannot download");
    host.publish("arm64");
    run_command(&mut host.command("tools")).unwrap();
}

#[test]
fn uses_the_folder_that_it_is_given_and_names_what_that_lacks() {
    let host = Host::new("Linux", "x86_64");
    for program in ["etcd", "kube-apiserver", "kubectl"] {
        host.script(&format!("assets/{program}"), "");
    }
    let mut command = host.command("tools");
    command.env("KUBEBUILDER_ASSETS", "assets");
    assert_fails(&mut command, "lacks kube-controller-manager kube-scheduler");
    for program in PROGRAMS {
        host.script(&format!("assets/{program}"), "");
    }
    assert_eq!(
        run_command(&mut command),
        Ok(host.path("assets").canonicalize().unwrap().display().to_string())
    );
}

#[test]
fn where_it_cannot_run_it_gives_a_command_for_a_container() {
    for system in ["Darwin", "MINGW64_NT"] {
        for script in ["demo", "test"] {
            let complaint = run_command(&mut Host::new(system, "arm64").command(script)).unwrap_err();
            assert!(
                complaint.contains("docker run") && complaint.ends_with(&format!("hack/{script}")),
                "{complaint}"
            );
        }
    }
}

#[test]
fn the_demo_checks_rust_before_it_does_anything() {
    let host = Host::new("Linux", "x86_64");
    assert_fails(&mut host.command("demo"), "Rust 1.95 or later is needed");
    host.script("path/cargo", "");
    host.script("path/rustc", "echo 'rustc 1.9.0 (e4e8b6668 2016-05-18)'");
    assert_fails(&mut host.command("demo"), "this is 1.9:");
    assert!(!host.path("a home").exists());
}
