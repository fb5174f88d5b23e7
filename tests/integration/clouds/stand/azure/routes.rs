//! The requests that the stand-in for Azure takes. Any other is refused.

use super::{group::id, *};
use crate::world::{Object, merged};

const PAGE: usize = 4;
const MISSING: Refusal = Refusal(404, "ResourceNotFound", "The resource was not found.");

pub(super) fn answer(group: &mut Group, asked: &Asked, mood: Mood) -> Result<Reply, Refusal> {
    let path = asked.path.to_lowercase();
    let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    let rest = match segments[..] {
        ["identity"] | ["tenant", "oauth2", "v2.0", "token"] => return Ok(sign_in(asked)),
        _ if !asked.header("authorization").starts_with("Bearer token-of-") => {
            return Err(Refusal(401, "InvalidAuthenticationToken", "The token is not valid."));
        }
        _ if asked.get("api-version").is_empty() => {
            return Err(Refusal(400, "MissingApiVersionParameter", ""));
        }
        ["subscriptions", SUBSCRIPTION, ref rest @ ..] => rest,
        _ => return Err(Refusal(404, "SubscriptionNotFound", "The subscription was not found.")),
    };
    let rest = match rest {
        ["providers", "microsoft.compute", "skus"] => return Ok(page(group, asked, sizes(asked))),
        ["providers", "microsoft.compute", "locations", _, "operations", number] => {
            return Ok(operation(group, asked, number.parse().unwrap()));
        }
        ["resourcegroups", name, rest @ ..] if name.eq_ignore_ascii_case(GROUP) => rest,
        _ => return Err(Refusal(404, "ResourceGroupNotFound", "The resource group was not found.")),
    };
    let part = id(&rest.get(1..3).unwrap_or_default().join("/"), rest.get(3).unwrap_or(&"")).to_lowercase();
    match (&*asked.method, rest) {
        ("GET", []) => Ok(ok(200, &json!({"name": GROUP, "location": "westeurope"}))),
        (_, ["providers", "microsoft.compute", "virtualmachines", rest @ ..]) => {
            vms(group, asked, rest, mood)
        }
        ("GET", ["providers", _, "disks" | "networkinterfaces"]) => {
            let all = group.parts.iter().filter(|(id, _)| id.starts_with(&part)).map(|(_, it)| it.clone());
            Ok(page(group, asked, all.collect()))
        }
        ("GET", ["providers", _, "disks" | "networkinterfaces", _]) => {
            Ok(ok(200, group.parts.get(&part).ok_or(MISSING)?))
        }
        ("DELETE", _) if group.quirks.locks_parts => Err(Refusal(409, "ScopeLocked", "Remove the lock.")),
        ("DELETE", ["providers", _, "disks" | "networkinterfaces", _]) => {
            Ok(reply(if group.parts.remove(&part).is_some() { 202 } else { 204 }, ""))
        }
        _ => Err(Refusal(400, "NoRegisteredProviderFound", "The stand-in has no such route.")),
    }
}

fn vms(group: &mut Group, asked: &Asked, rest: &[&str], mood: Mood) -> Result<Reply, Refusal> {
    let name = rest.first().copied().unwrap_or_default();
    let state = group.vm(name).map(|vm| vm.state);
    match (&*asked.method, rest, state) {
        ("GET", [], _) => {
            let all = group.vms().filter(|_| !mood.lags).map(|vm| vm.show(false)).collect();
            Ok(page(group, asked, all))
        }
        ("GET", [_], Some(_)) if !mood.lags => {
            Ok(ok(200, &group.vm(name).unwrap().show(asked.get("$expand") == "instanceView")))
        }
        ("PUT", [_], Some(_)) if asked.header("if-none-match") == "*" => {
            Err(Refusal(412, "PreconditionFailed", "The resource exists."))
        }
        ("PUT", [_], Some(_)) => {
            Err(Refusal(409, "PropertyChangeNotAllowed", "customData cannot be changed."))
        }
        ("PUT", [_], None) => {
            let body: Value = asked.body.parse().unwrap();
            if body["tags"]
                .as_object()
                .into_iter()
                .flatten()
                .any(|(key, _)| key.contains(['<', '>', '%', '&', '\\', '?', '/']))
            {
                return Err(Refusal(
                    400,
                    "InvalidTagNameCharacters",
                    "A tag's name has a reserved character.",
                ));
            }
            group.create(name, body);
            let (number, body) = (group.begin(name, None), group.vm(name).unwrap().show(false));
            Ok(accepted(group, asked, number, ok(201, &body)))
        }
        ("POST", [_, "reapply"], Some(State::Pending | State::Running)) => {
            let number = group.begin(name, None);
            Ok(accepted(group, asked, number, reply(202, "")))
        }
        ("DELETE", [_], None) => Ok(reply(204, "")),
        ("DELETE", [_], Some(_)) => {
            let Verb::Remove(removal) = Azure::verb(asked) else { unreachable!() };
            if removal == Removal::Forced && group.quirks.refuses_force {
                return Err(Refusal(
                    409,
                    "OperationNotAllowed",
                    "This size does not support force deletion.",
                ));
            }
            let number = group.begin(name, Some(removal));
            Ok(accepted(group, asked, number, reply(202, "")))
        }
        _ => Err(MISSING),
    }
}

/// A token names its client, and how that signed in.
fn sign_in(asked: &Asked) -> Reply {
    let proof = match (
        asked.get("client_secret"),
        asked.get("client_assertion"),
        asked.header("x-identity-header"),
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
    let (audience, origin) = ([asked.get("scope"), asked.get("resource")].concat(), asked.header("host"));
    assert_eq!(audience.trim_end_matches("/.default"), format!("https://{origin}"));
    let token = format!("token-of-{}-by-{proof}", asked.get("client_id"));
    ok(
        200,
        &json!({"access_token": token, "token_type": "Bearer", "expires_in": 3600, "expires_on": "4102444800", "resource": audience}),
    )
}

fn operation(group: &Group, asked: &Asked, number: usize) -> Reply {
    let outcome = group.operations[number].outcome;
    let mut reply = match (outcome, asked.get("monitor")) {
        (None, "true") => reply(202, ""),
        (Some(Ok(())), "true") => reply(200, ""),
        (None, _) => ok(200, &json!({"status": "InProgress"})),
        (Some(Ok(())), _) => ok(200, &json!({"status": "Succeeded"})),
        (Some(Err(Refusal(_, code, message))), _) => {
            let status = if code == "OperationPreempted" { "Canceled" } else { "Failed" };
            ok(200, &json!({"status": status, "error": {"code": code, "message": message}}))
        }
    };
    reply.headers_mut().insert("retry-after", group.quirks.retry_after.into());
    reply
}

fn accepted(group: &Group, asked: &Asked, number: usize, mut reply: Reply) -> Reply {
    let path = format!(
        "/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Compute/locations/westeurope/operations/{number}"
    );
    let url = link(group, asked, &path);
    if reply.status() == 202 {
        reply.headers_mut().insert("location", format!("{url}&monitor=true").parse().unwrap());
    }
    reply.headers_mut().insert("azure-asyncoperation", url.parse().unwrap());
    reply.headers_mut().insert("retry-after", group.quirks.retry_after.into());
    reply
}

fn page(group: &Group, asked: &Asked, all: Vec<Value>) -> Reply {
    let start = asked.get("$skiptoken").parse().unwrap_or(0);
    let next = (start + PAGE < all.len())
        .then(|| format!("{}&$skiptoken={}", link(group, asked, &asked.path), start + PAGE));
    let value: Vec<_> = all.into_iter().skip(start).take(PAGE).collect();
    ok(200, &merged(json!({"value": value}), json!({"nextLink": next})))
}

fn link(group: &Group, asked: &Asked, path: &str) -> String {
    let origin = group.link_origin.clone().unwrap_or(format!("https://{}", asked.header("host")));
    format!("{origin}{path}?api-version={}", asked.get("api-version"))
}

fn sizes(asked: &Asked) -> Vec<Value> {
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
    if asked.get("$filter") == "location eq 'westeurope'" { all } else { Vec::new() }
}

fn ok(status: u16, body: &Value) -> Reply {
    let mut reply = reply(status, body);
    reply.headers_mut().insert("content-type", "application/json".parse().unwrap());
    reply
}
