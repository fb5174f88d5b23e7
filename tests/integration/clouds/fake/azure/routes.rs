//! The requests that the fake Azure accepts. It refuses any other request.

use super::{group::id, *};
use crate::env::{Object, merged};

const PAGE: usize = 4;
const NOT_FOUND: CloudError = CloudError(404, "ResourceNotFound", "The resource was not found.");

pub(super) fn answer(
    group: &mut ResourceGroup,
    request: &CloudRequest,
    behavior: Behavior,
) -> Result<Reply, CloudError> {
    let path = request.path.to_lowercase();
    let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    let rest = match segments[..] {
        ["identity"] | ["tenant", "oauth2", "v2.0", "token"] => return Ok(sign_in(request)),
        _ if !request.header("authorization").starts_with("Bearer token-of-") => {
            return Err(CloudError(401, "InvalidAuthenticationToken", "The token is not valid."));
        }
        _ if request.get("api-version").is_empty() => {
            return Err(CloudError(400, "MissingApiVersionParameter", ""));
        }
        ["subscriptions", SUBSCRIPTION, ref rest @ ..] => rest,
        _ => return Err(CloudError(404, "SubscriptionNotFound", "The subscription was not found.")),
    };
    let rest = match rest {
        ["providers", "microsoft.compute", "skus"] => return Ok(page(group, request, sizes(request))),
        ["providers", "microsoft.compute", "locations", _, "operations", number] => {
            return Ok(operation(group, request, number.parse().unwrap()));
        }
        ["resourcegroups", name, rest @ ..] if name.eq_ignore_ascii_case(GROUP) => rest,
        _ => return Err(CloudError(404, "ResourceGroupNotFound", "The resource group was not found.")),
    };
    let resource =
        id(&rest.get(1..3).unwrap_or_default().join("/"), rest.get(3).unwrap_or(&"")).to_lowercase();
    match (&*request.method, rest) {
        ("GET", []) => Ok(ok(200, &json!({"name": GROUP, "location": "westeurope"}))),
        (_, ["providers", "microsoft.compute", "virtualmachines", rest @ ..]) => {
            vms(group, request, rest, behavior)
        }
        ("GET", ["providers", _, "disks" | "networkinterfaces"]) => {
            let all =
                group.resources.iter().filter(|(id, _)| id.starts_with(&resource)).map(|(_, it)| it.clone());
            Ok(page(group, request, all.collect()))
        }
        ("GET", ["providers", _, "disks" | "networkinterfaces", _]) => {
            Ok(ok(200, group.resources.get(&resource).ok_or(NOT_FOUND)?))
        }
        ("DELETE", _) if group.faults.locks_resources => {
            Err(CloudError(409, "ScopeLocked", "Remove the lock."))
        }
        ("DELETE", ["providers", _, "disks" | "networkinterfaces", _]) => {
            Ok(reply(if group.resources.remove(&resource).is_some() { 202 } else { 204 }, ""))
        }
        _ => Err(CloudError(400, "NoRegisteredProviderFound", "The fake cloud has no such route.")),
    }
}

fn vms(
    group: &mut ResourceGroup,
    request: &CloudRequest,
    rest: &[&str],
    behavior: Behavior,
) -> Result<Reply, CloudError> {
    let name = rest.first().copied().unwrap_or_default();
    let state = group.vm(name).map(|vm| vm.state);
    match (&*request.method, rest, state) {
        ("GET", [], _) => {
            let all = group.vms().filter(|_| !behavior.hides_instances).map(|vm| vm.to_json(false)).collect();
            Ok(page(group, request, all))
        }
        ("GET", [_], Some(_)) if !behavior.hides_instances => {
            Ok(ok(200, &group.vm(name).unwrap().to_json(request.get("$expand") == "instanceView")))
        }
        ("PUT", [_], Some(_)) if request.header("if-none-match") == "*" => {
            Err(CloudError(412, "PreconditionFailed", "The resource exists."))
        }
        ("PUT", [_], Some(_)) => {
            Err(CloudError(409, "PropertyChangeNotAllowed", "customData cannot be changed."))
        }
        ("PUT", [_], None) => {
            let body: Value = request.body.parse().unwrap();
            if body["tags"]
                .as_object()
                .into_iter()
                .flatten()
                .any(|(key, _)| key.contains(['<', '>', '%', '&', '\\', '?', '/']))
            {
                return Err(CloudError(
                    400,
                    "InvalidTagNameCharacters",
                    "A tag's name has a reserved character.",
                ));
            }
            group.create(name, body);
            let (number, body) = (group.begin(name, None), group.vm(name).unwrap().to_json(false));
            Ok(accepted(group, request, number, ok(201, &body)))
        }
        ("POST", [_, "reapply"], Some(State::Pending | State::Running)) => {
            let number = group.begin(name, None);
            Ok(accepted(group, request, number, reply(202, "")))
        }
        ("DELETE", [_], None) => Ok(reply(204, "")),
        ("DELETE", [_], Some(_)) => {
            let Verb::Remove(removal) = Azure::verb(request) else { unreachable!() };
            if removal == Removal::Forced && group.faults.refuses_force {
                return Err(CloudError(
                    409,
                    "OperationNotAllowed",
                    "This size does not support force deletion.",
                ));
            }
            let number = group.begin(name, Some(removal));
            Ok(accepted(group, request, number, reply(202, "")))
        }
        _ => Err(NOT_FOUND),
    }
}

/// The token contains the client ID and the method by which the client signed in.
fn sign_in(request: &CloudRequest) -> Reply {
    let proof = match (
        request.get("client_secret"),
        request.get("client_assertion"),
        request.header("x-identity-header"),
    ) {
        ("dummy", ..) => "secret",
        (_, "federated", _) => "workload",
        (.., "dummy") => "managed",
        _ => {
            let description =
                format!("AADSTS7000215: The secret is not valid. Trace ID: {}", fastrand::u32(..));
            return ok(401, &json!({"error": "invalid_client", "error_description": description}));
        }
    };
    let (audience, origin) =
        ([request.get("scope"), request.get("resource")].concat(), request.header("host"));
    assert_eq!(audience.trim_end_matches("/.default"), format!("https://{origin}"));
    let token = format!("token-of-{}-by-{proof}", request.get("client_id"));
    ok(
        200,
        &json!({"access_token": token, "token_type": "Bearer", "expires_in": 3600, "expires_on": "4102444800", "resource": audience}),
    )
}

fn operation(group: &ResourceGroup, request: &CloudRequest, number: usize) -> Reply {
    let outcome = group.operations[number].outcome;
    let mut reply = match (outcome, request.get("monitor")) {
        (None, "true") => reply(202, ""),
        (Some(Ok(())), "true") => reply(200, ""),
        (None, _) => ok(200, &json!({"status": "InProgress"})),
        (Some(Ok(())), _) => ok(200, &json!({"status": "Succeeded"})),
        (Some(Err(CloudError(_, code, message))), _) => {
            let status = if code == "OperationPreempted" { "Canceled" } else { "Failed" };
            ok(200, &json!({"status": status, "error": {"code": code, "message": message}}))
        }
    };
    reply.headers_mut().insert("retry-after", group.faults.retry_after.into());
    reply
}

fn accepted(group: &ResourceGroup, request: &CloudRequest, number: usize, mut reply: Reply) -> Reply {
    let path = format!(
        "/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Compute/locations/westeurope/operations/{number}"
    );
    let url = link(group, request, &path);
    if reply.status() == 202 {
        reply.headers_mut().insert("location", format!("{url}&monitor=true").parse().unwrap());
    }
    reply.headers_mut().insert("azure-asyncoperation", url.parse().unwrap());
    reply.headers_mut().insert("retry-after", group.faults.retry_after.into());
    reply
}

fn page(group: &ResourceGroup, request: &CloudRequest, all: Vec<Value>) -> Reply {
    let start = request.get("$skiptoken").parse().unwrap_or(0);
    let next = (start + PAGE < all.len())
        .then(|| format!("{}&$skiptoken={}", link(group, request, &request.path), start + PAGE));
    let value: Vec<_> = all.into_iter().skip(start).take(PAGE).collect();
    ok(200, &merged(json!({"value": value}), json!({"nextLink": next})))
}

fn link(group: &ResourceGroup, request: &CloudRequest, path: &str) -> String {
    let origin = group.link_origin.clone().unwrap_or(format!("https://{}", request.header("host")));
    format!("{origin}{path}?api-version={}", request.get("api-version"))
}

fn sizes(request: &CloudRequest) -> Vec<Value> {
    let size = |name: &str, capabilities: Value| {
        let pairs = capabilities
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, value)| json!({"name": name, "value": value.text()}));
        json!({"resourceType": "virtualMachines", "name": name, "capabilities": Vec::from_iter(pairs)})
    };
    let all = vec![
        json!({"resourceType": "disks", "name": "Premium_LRS"}),
        size("Standard_D2ps_v5", json!({"vCPUs": "2", "MemoryGB": "8", "CpuArchitectureType": "Arm64"})),
        size("Standard_D2s_v5", json!({"vCPUs": "2", "MemoryGB": "8", "CpuArchitectureType": "x64"})),
        size("Odd", json!({"vCPUs": "4", "vCPUsAvailable": "2", "MemoryGB": "3.5", "GPUs": "1"})),
    ];
    if request.get("$filter") == "location eq 'westeurope'" { all } else { Vec::new() }
}

fn ok(status: u16, body: &Value) -> Reply {
    let mut reply = reply(status, body);
    reply.headers_mut().insert("content-type", "application/json".parse().unwrap());
    reply
}
