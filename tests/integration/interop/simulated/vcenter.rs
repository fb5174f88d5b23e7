//! Runs govmomi's vCenter simulator, and makes the few SOAP calls that the tests need.

use std::{fs, path::Path, process::Command};

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, engine::general_purpose::STANDARD};
use http_body_util::BodyExt;
use hyper::{
    Request,
    header::{COOKIE, SET_COOKIE},
};
use kube::{Client, Config, config::Kubeconfig};

use crate::{
    env::*,
    interop::{BackgroundProcess, path},
};

pub const HOST: &str = "127.0.0.1";
pub const USERNAME: &str = "administrator";
pub const PASSWORD: &str = "simulated";

/// The template makes the server's address a key in a Secret, so the address cannot name a port. The default
/// port is free in the network namespace of `hack/interop`.
const PORT: u16 = 443;

/// The simulator starts with some VMs, whose names begin like this.
const BUILT_IN_PREFIX: &str = "DC0_";

pub struct Vcenter {
    pub thumbprint: String,
    client: Client,
    session_cookie: String,
    view_of_vms: String,
    _process: BackgroundProcess,
}

pub struct Vm {
    id: String,
    pub name: String,
    pub bios_uuid: String,
    pub is_on: bool,
}

impl Vcenter {
    /// The simulator serves the certificate of the control plane in `dir`, which is that of `env`.
    pub async fn start(env: &TestEnv, dir: &Path) -> Self {
        let mut command = Command::new(path("INTEROP_VCSIM"));
        command.env_clear().env("TMPDIR", &env.dir).current_dir(dir);
        command.args(["-l", &format!("{HOST}:{PORT}"), "-username", USERNAME, "-password", PASSWORD]);
        command.args(["-tlscert", "server.crt", "-tlskey", "server.key"]);
        let process = BackgroundProcess::start(env, &mut command);
        process.until_logged("GOVC_URL").await;

        let kubeconfig = Kubeconfig::from_yaml(&env.kubectl.kubeconfig_through(PORT).unwrap()).unwrap();
        let mut config = Config::try_from(kubeconfig).unwrap();
        config.proxy_url = None;
        let mut vcenter = Self {
            thumbprint: thumbprint(&fs::read_to_string(dir.join("server.crt")).unwrap()),
            client: Client::try_from(config).unwrap(),
            session_cookie: String::new(),
            view_of_vms: String::new(),
            _process: process,
        };
        let credentials = format!("<userName>{USERNAME}</userName><password>{PASSWORD}</password>");
        let login = vcenter.send("Login", ["SessionManager", "SessionManager"], &credentials).await;
        let cookie = login.headers()[SET_COOKIE].to_str().unwrap();
        vcenter.session_cookie = cookie.split(';').next().unwrap().into();
        let scope = r#"<container type="Folder">group-d1</container>
            <type>VirtualMachine</type><recursive>true</recursive>"#;
        let view = vcenter.call("CreateContainerView", ["ViewManager", "ViewManager"], scope).await;
        vcenter.view_of_vms = text_after(&view, "<returnval").into();
        vcenter
    }

    /// The VMs that the provider has made.
    pub async fn vms(&self) -> Vec<Vm> {
        let query = format!(
            r#"<specSet>
              <propSet>
                <type>VirtualMachine</type>
                <pathSet>name</pathSet><pathSet>config.uuid</pathSet><pathSet>runtime.powerState</pathSet>
              </propSet>
              <objectSet>
                <obj type="ContainerView">{}</obj><skip>true</skip>
                <selectSet xsi:type="TraversalSpec"><type>ContainerView</type><path>view</path></selectSet>
              </objectSet>
            </specSet>"#,
            self.view_of_vms
        );
        let answer =
            self.call("RetrieveProperties", ["PropertyCollector", "propertyCollector"], &query).await;
        let vms = answer.split("<returnval>").skip(1).map(|xml| {
            let property = |name| text_after(xml, &format!("<name>{name}</name><val"));
            Vm {
                id: text_after(xml, "<obj").into(),
                name: property("name").into(),
                bios_uuid: property("config.uuid").into(),
                is_on: property("runtime.powerState") == "poweredOn",
            }
        });
        vms.filter(|vm| !vm.name.starts_with(BUILT_IN_PREFIX)).collect()
    }

    /// The simulator has no DHCP, and the provider waits until a VM has an address.
    pub async fn set_address(&self, vm: &Vm, address: &str) {
        let spec = format!(
            r#"<spec><extraConfig xsi:type="OptionValue">
              <key>SET.guest.ipAddress</key><value xsi:type="xsd:string">{address}</value>
            </extraConfig></spec>"#
        );
        self.call("ReconfigVM_Task", ["VirtualMachine", &vm.id], &spec).await;
    }

    /// Powers a VM off and destroys it, as an administrator would in vCenter.
    pub async fn destroy(&self, name: &str) {
        let find = async || self.vms().await.into_iter().find(|vm| vm.name == name);
        let id = find().await.unwrap().id;
        // The provider powers the VM on again if it notices, and then the VM cannot be destroyed.
        eventually("the VM to be destroyed", async || {
            let Some(vm) = find().await else { return Ok(()) };
            let method = if vm.is_on { "PowerOffVM_Task" } else { "Destroy_Task" };
            Err(format!("{:?}", self.send(method, ["VirtualMachine", &id], "").await.status()))
        })
        .await;
    }

    async fn call(&self, method: &str, target: [&str; 2], arguments: &str) -> String {
        let (head, body) = self.send(method, target, arguments).await.into_parts();
        let answer = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
        assert!(head.status.is_success(), "{method}: {answer}");
        answer
    }

    async fn send(
        &self,
        method: &str,
        [type_, id]: [&str; 2],
        arguments: &str,
    ) -> hyper::Response<kube::client::Body> {
        let envelope = format!(
            r#"<Envelope xmlns="http://schemas.xmlsoap.org/soap/envelope/"
                xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"><Body>
              <{method} xmlns="urn:vim25"><_this type="{type_}">{id}</_this>{arguments}</{method}>
            </Body></Envelope>"#
        );
        let request = Request::post("/sdk").header(COOKIE, &self.session_cookie);
        self.client.send(request.body(envelope.into_bytes().into()).unwrap()).await.unwrap()
    }
}

/// The text of the first element whose opening tag starts with `start`.
fn text_after<'a>(xml: &'a str, start: &str) -> &'a str {
    let (_, rest) = xml.split_once(start).unwrap_or_else(|| panic!("no {start} in {xml}"));
    rest.split(['>', '<']).nth(1).unwrap()
}

fn thumbprint(pem: &str) -> String {
    let der = STANDARD.decode(pem.lines().filter(|line| !line.starts_with('-')).collect::<String>()).unwrap();
    digest(&SHA256, &der).as_ref().iter().map(|byte| format!("{byte:02X}")).collect::<Vec<_>>().join(":")
}
